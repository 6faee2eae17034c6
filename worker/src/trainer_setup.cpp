// What a Trainer does before its first event.

#include <baton/error.hpp>
#include <baton/progress_callback.hpp>
#include <baton/report_checkpoint_callback.hpp>
#include <baton/schedules.hpp>
#include <baton/session.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "trainer_loop.hpp"

namespace baton::detail {
namespace {

void check_sweeps(const TrainerOptions& options, std::string_view option,
                  const std::vector<Sweep>& sweeps, std::string_view step_option,
                  const Step& step) {
  if (sweeps.empty() != !step) {
    throw Refusal(
        fmt::format("TrainerOptions needs both {} and {}, or neither", option, step_option));
  }
  std::set<std::string> seen;
  for (const Sweep& sweep : sweeps) {
    const auto refuse = [&](std::string_view problem) {
      throw Refusal(fmt::format("TrainerOptions::{}: the dataset {} {}", option,
                                quote(sweep.dataset), problem));
    };
    if (sweep.dataset.empty()) refuse("needs a name, which its metrics get");
    if (!seen.insert(sweep.dataset).second)
      refuse("is listed twice. One Sweep can go by epochs and by steps.");
    if (std::min<std::int64_t>({sweep.global_size, sweep.every_epochs, sweep.every_steps}) < 0) {
      refuse("has a negative size or interval");
    }
    if (sweep.global_size == 0 && options.batches.global_size < 1) refuse("needs a global_size");
  }
}

std::int64_t total_steps_of(const BatchOptions& batches, std::int64_t steps_per_epoch) {
  if (!batches.epochs) return batches.steps.value_or(steps_per_epoch);
  const std::int64_t epochs = *batches.epochs;
  const bool overflows = steps_per_epoch > 0 && epochs >= endless / steps_per_epoch;
  return std::min<std::int64_t>(overflows ? endless : epochs * steps_per_epoch,
                                batches.steps.value_or(endless));
}

}  // namespace

void check_options(const TrainerOptions& options) {
  if (!options.train_step && !options.evaluate_step && !options.predict_step) {
    throw Refusal("TrainerOptions has no train_step, evaluate_step or predict_step");
  }
  check_sweeps(options, "evaluations", options.evaluations, "evaluate_step", options.evaluate_step);
  check_sweeps(options, "predictions", options.predictions, "predict_step", options.predict_step);
  if (options.window && *options.window < 1) {
    throw Refusal(fmt::format("TrainerOptions::window is {}, but must be at least 1",
                              std::int64_t{*options.window}));
  }
  if (!options.windowed.empty() && !options.window &&
      total_steps_of(options.batches, 1) == endless) {
    throw Refusal(
        "the training stream is endless, so TrainerOptions::window must give the windows' length "
        "in steps");
  }
  for (const Reducer& reducer : options.reducers) {
    if (reducer.key.empty() || !reducer.reduce) {
      throw Refusal(fmt::format("the reducer {} needs a key and a function", quote(reducer.key)));
    }
  }
}

void TrainerLoop::require_not_started(std::string_view what) const {
  if (has_started_) throw Refusal(fmt::format("Trainer::{} was called after Trainer::run", what));
}

void TrainerLoop::add_part(const std::string& kind, const std::string& name, const State& part) {
  const std::string prefix = fmt::format("{}/{}", kind, name);
  if (name.empty()) throw Refusal(fmt::format("a part under {} has no name", quote(prefix)));
  if (part_names_.contains(prefix))
    throw Refusal(fmt::format("the Trainer has {} already", quote(prefix)));
  parts_.include(prefix, part);
  part_names_.insert(prefix);
}

void TrainerLoop::set_up(std::int64_t steps_per_epoch) {
  // A wrong name must not wait for the end of the first epoch.
  for (const auto* sweeps : {&options.evaluations, &options.predictions}) {
    for (const Sweep& one : *sweeps) session::get_dataset_shard(one.dataset);
  }
  if (options.default_callbacks && !callbacks.has<ProgressCallback>())
    callbacks.add(std::make_shared<ProgressCallback>());
  if (options.default_callbacks && !callbacks.has<ReportCheckpointCallback>()) {
    callbacks.add(std::make_shared<ReportCheckpointCallback>());
    saves_after_evaluations_ = true;
  }
  callbacks.add_states(parts_);
  parts_.replicated("trainer/state", stored_.json).replicated("trainer/windows", stored_.windows);

  state.position.steps_per_epoch = steps_per_epoch;
  state.position.total_steps =
      options.train_step ? total_steps_of(options.batches, steps_per_epoch) : 0;
  state.windows = {options.windowed,
                   options.window.value_or(std::max<std::int64_t>(steps_per_epoch, 1))};
  log_position();
  restore();
  if (callbacks.has<StopOnNonFinite>()) non_finite_check_.emplace(parts_);

  const bool trains = static_cast<bool>(options.train_step);
  if (std::exchange(state.trains, trains) && !trains) {
    // A program that only evaluates a trained model does so whatever its training had covered.
    state.evaluation = state.prediction = {};
    state.epoch_is_over = false;
  }
}

void TrainerLoop::restore() {
  const auto given = optimizers.rates_by_name();
  if (const auto checkpoint = session::get_checkpoint()) {
    checkpoint->restore(parts_);
    load(stored_, state);
    for (auto& [name, rates] : state.learning_rates) {
      const std::vector<double>& before = state.given_rates[name];
      if (!given.contains(name) || before.size() != rates.size() ||
          given.at(name).size() != rates.size())
        continue;
      for (std::size_t i = 0; i < rates.size(); ++i)
        rates[i] = resumed_rate(rates[i], before[i], given.at(name)[i]);
    }
    optimizers.restore(state.learning_rates);
  }
  state.given_rates = given;
}

}  // namespace baton::detail
