// What a Trainer does at each event: its hooks, and then its one report.

#include <baton/error.hpp>
#include <baton/image_table_callback.hpp>
#include <baton/report_checkpoint_callback.hpp>
#include <baton/session.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "session/active_session.hpp"
#include "trainer_loop.hpp"

namespace baton::detail {

void TrainerLoop::fire(Hook hook, SaveRule rule) {
  if (recovery_) recovery_->let_change();
  call_hooks_and_report(hook, rule);
  if (recovery_) recovery_->mark();
}

void TrainerLoop::store_state() {
  state.learning_rates = optimizers.rates_by_name();
  store(state, stored_);
}

void TrainerLoop::call_hooks_and_report(Hook hook, SaveRule rule) {
  for (const auto& callback : callbacks) ((*callback).*hook)(trainer_);
  batch = nullptr;

  // Combine the ranks' requests. As a collective, this also updates should_checkpoint.
  Requests own = std::exchange(requests, {});
  std::array wanted{own.report.has_value(), own.logs, own.checkpoint, own.stop};
  session::all_reduce(wanted, Op::max);
  const auto [has_report, wants_logs, wants_checkpoint, wants_stop] = wanted;
  if (wants_stop && !std::exchange(state.is_stopped, true)) has_unsaved_work_ = true;

  const bool is_due = rule == SaveRule::if_unsaved
                          ? has_unsaved_work_
                          : rule != SaveRule::if_requested && is_save_due();
  const bool saves = wants_checkpoint || is_due;
  if (!has_report && !wants_logs && !saves) return;

  Metrics metrics;
  if (wants_logs) {
    metrics = state.logs;
  } else if (!has_report && (wants_checkpoint || rule != SaveRule::if_due_with_position)) {
    metrics = logs_to_report();
  } else if (!has_report) {
    // A stop in the middle of an evaluation adds nothing to any curve.
    metrics = {{"epoch", state.position.epoch}, {"step", state.position.step}};
  }
  for (const auto& [key, value] : own.report.value_or(Metrics{})) metrics.set(key, value);
  report(metrics, saves);
}

Metrics TrainerLoop::logs_to_report() const {
  // Apply the callbacks' renaming, since the keep rules may rank by a metric's new name.
  Metrics chosen;
  for (const auto& callback : callbacks) {
    if (const auto* reporter = dynamic_cast<const ReportCheckpointCallback*>(callback.get())) {
      for (const auto& [key, value] : reporter->choose(state.logs)) chosen.set(key, value);
    }
  }
  return chosen.empty() ? state.logs : chosen;
}

void TrainerLoop::report_waiting_tables() {
  const auto awaits_report = [](const auto& callback) {
    const auto* tables = dynamic_cast<const ImageTableCallback*>(callback.get());
    return tables != nullptr && tables->awaits_report_;
  };
  if (std::ranges::any_of(callbacks, awaits_report)) report(logs_to_report(), false);
}

void TrainerLoop::report(const Metrics& metrics, bool saves) {
  for (const auto& callback : callbacks) callback->on_log(trainer_, metrics);
  if (saves) {
    if (non_finite_check_) non_finite_check_->check(parts_, state.position.step);
    const auto call_hooks = [this] {
      for (const auto& callback : callbacks) callback->on_save(trainer_);
    };
    recovery_ ? recovery_->around_save_hooks(call_hooks) : call_hooks();
  }
  if (requests.report || requests.logs || requests.checkpoint) {
    throw Refusal(
        "a callback requested a report or a checkpoint in on_log or on_save, when the event's "
        "report is already settled. Request it in the event's own hook.");
  }
  // A stop that those two hooks asked for must be in the state, or a resume would lose it.
  std::array stops{requests.stop};
  session::all_reduce(stops, Op::max);
  if (stops[0] && !std::exchange(state.is_stopped, true)) has_unsaved_work_ = true;
  if (!saves) {
    session::report(metrics);
    return;
  }
  fence_.wait();
  store_state();
  if (options.overlap_copy) {
    session::report(metrics, parts_, fence_);
  } else {
    session::report(metrics, parts_);
  }
  has_unsaved_work_ = false;
}

}  // namespace baton::detail
