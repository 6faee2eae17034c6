#include "session/active_session.hpp"

#include <fmt/core.h>

#include <utility>

#include "checkpoint/retention.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "core/reduction.hpp"
#include "core/secrets.hpp"
#include "core/text.hpp"
#include "flags.hpp"
#include "metrics/metric_reducer.hpp"
#include "recovery/protection.hpp"
#include "save/first_save.hpp"
#include "save/saver.hpp"
#include "session/channel/messages.hpp"
#include "session/checkpoint_wire.hpp"

namespace baton::detail {
namespace {

/// Thrown on every rank at once, so the program may catch it and go on.
class SaveFailure : public Error {
 public:
  using Error::Error;
};

using Positions = std::map<std::string, Metrics>;

/// Each rank compares its children's positions with its own, so none gets more than a few.
class PositionsMessage final : public Message {
 public:
  PositionsMessage(const Positions& own, int rank) : own_(own), rank_(rank) {}

  void absorb(std::string_view body, int child) override {
    const auto other = unpack<Positions>(body);
    const auto [ours, theirs] = std::ranges::mismatch(own_, other);
    if (ours == own_.end() && theirs == other.end()) return;
    throw Refusal(fmt::format(
        "ranks {} and {} are at different places in the dataset {}, so a checkpoint would mix "
        "steps. Every rank must take every batch, even where its own part is empty.",
        rank_, child, quote(ours != own_.end() ? ours->first : theirs->first)));
  }
  void write_up(std::string& out) override { pack(own_, out); }

 private:
  const Positions& own_;
  int rank_;
};

}  // namespace

Session::Session(Channel& channel, const RunContext& run, const Shards& shards, Sink& sink,
                 Controller* controller)
    : channel_(channel),
      attempt_(channel.attempt()),
      run_(run),
      shards_(shards),
      controller_(controller),
      iteration_(run.checkpoint ? run.checkpoint->iteration() : 0),
      reducer_(std::make_unique<MetricReducer>(channel, shards.replica_log(), run.metric)),
      saver_(std::make_unique<Saver>(channel, run, sink, controller)) {
  if (run.checkpoint) {
    const Summary& start = CheckpointAccess::stored(*run.checkpoint)->summary();
    if (!start.has_files) ledger_.emplace(start);
    last_report_ = {
        .steps = shards.progress().steps,
        .is_unscored_save = start.trial_id == run.trial_id && !start.metrics.contains(run.metric)};
  }
  const auto own_flags = [this] {
    saver_->poll();
    const Signals signals = received_signals();
    return flag_if(signals.user, kUserSignal) | flag_if(signals.terminate, kTerminateSignal) |
           flag_if(saver_->has_failed_here(), kSaveFailed) |
           flag_if(took_checkpoint_, kTookCheckpoint) |
           (protection_ ? protection_->own_flags() : 0);
  };
  const auto decide = [this](Flags flags) {
    if (has_asked_to_save_.exchange(false)) controller_->note_chance_to_save();
    const Decision decision =
        controller_->decide({has_flag(flags, kUserSignal), has_flag(flags, kTerminateSignal)});
    return flag_if(decision.wants_checkpoint, kWantsCheckpoint) |
           flag_if(decision.stop_is_pending, kStopIsPending) |
           flag_if(decision.stop_is_overdue, kStopIsOverdue) |
           flag_if(decision.is_provisional, kSaveIsProvisional) |
           flag_if(protection_ && protection_->is_point_due() && !saver_->is_writing(),
                   kPointIsDue);
  };
  channel_.set_hooks({own_flags, decide});
}

Session::~Session() { channel_.set_hooks({}); }

void Session::run(const std::function<void()>& train) {
  attempt_.set_iteration(iteration_ + 1);
  try {
    channel_.exchange(kStartCall);  // A signal from the start-up is pending from the first step.
    attempt_.start_running();
    set_active_session(this);
    leave();
    train();
    leave_train();
    enter();
    reducer_->exchange({Call::Kind::returned}, {});  // It checks the streams since the last report.
  } catch (...) {
    leave_train();
    channel_.share_failure(own_failure(), false);
  }
  finish_last_save();
}

void Session::leave_train() {
  Attempt::end_if_forked();
  set_active_session(nullptr);
  if (protection_) protection_->end();
}

void Session::finish_last_save() {
  attempt_.finish_unwinding();
  channel_.watchdog().enter(Watchdog::Phase::baton);
  const std::string& failure = saver_->wait(Call::Kind::finish);
  saver_->drain();
  if (failure.empty()) return;
  attempt_.begin_ending({Ending::Kind::failed, failure});
  attempt_.finish_unwinding();
}

void Session::wait_for_save(Call::Kind call) {
  if (saver_->is_in_flight() && !saver_->wait(call).empty()) {
    last_save_ = 0;
    throw SaveFailure(saver_->last_failure());
  }
}

Ending Session::own_failure() const {
  Ending ending = ending_for_current_exception();
  if (ending.kind == Ending::Kind::stopped) return ending;
  if (ending.message != saver_->last_failure() || ending.message.empty()) {  // That names its rank.
    ending.message = fmt::format("{}{}: {}", channel_.roster().name(channel_.place().rank),
                                 attempt_.when(), ending.message);
  }
  return ending;
}

std::optional<Checkpoint> Session::take_checkpoint() {
  took_checkpoint_ = true;
  return run_.checkpoint;
}

void Session::enter() {
  attempt_.throw_if_unwinding();
  if (is_in_call_) throw Refusal("a collective call was made from a callback inside another");
  is_in_call_ = true;
  saver_->note_call();
  channel_.watchdog().enter(Watchdog::Phase::baton);
}

void Session::leave() {
  is_in_call_ = false;
  // Only now, so that an error in a report's save names that report's iteration.
  attempt_.set_iteration(iteration_ + 1);
  wants_checkpoint_ = has_flag(channel_.last_flags(), kWantsCheckpoint);
  is_wish_provisional_ = has_flag(channel_.last_flags(), kSaveIsProvisional);
  batches_at_round_ = shards_.progress().batches;
  asks_since_round_ = 0;
  channel_.watchdog().enter(Watchdog::Phase::program);
}

void Session::leave_by_exception() {
  try {
    throw;
  } catch (const SaveFailure&) {
    stop_if_overdue();
  } catch (...) {
    channel_.share_failure(own_failure(), false);
  }
  leave();
  if (attempt_.is_unwinding()) channel_.watchdog().enter(Watchdog::Phase::unwinding);
  attempt_.throw_if_unwinding();
  throw;
}

void Session::stop_if_overdue() {
  if (has_flag(channel_.last_flags(), kStopIsOverdue) && !attempt_.is_unwinding()) {
    attempt_.begin_ending({Ending::Kind::stopped, "no checkpoint came within the stop_timeout"});
  }
}

void Session::fail_together() {
  if (is_in_call_) throw;  // That call's handler sees to it.
  enter();
  leave_by_exception();
}

std::string Session::find_dropped_entries() {
  if (is_all_restored_ || !ledger_) return {};
  std::string problem = describe_dropped_entries(channel_, run_, *ledger_);
  is_all_restored_ = problem.empty();
  return problem;
}

Summary Session::summary_for(const Metrics& metrics, bool has_files) {
  shards_.check_can_save();
  if (const std::string dropped = find_dropped_entries(); !dropped.empty()) throw Refusal(dropped);
  Positions positions = shards_.positions();
  PositionsMessage message{positions, channel_.place().rank};
  channel_.exchange(kSaveCall, message);
  Summary summary{iteration_,   channel_.place().world_size,
                  run_.attempt, run_.trial_id,
                  has_files,    redact(metrics),
                  run_.params,  std::move(positions)};
  if (score_for_save_ && score_for_save_ != score_in(metrics, run_.metric))
    summary.metrics.set(run_.metric, *score_for_save_);
  return summary;
}

/// Reports before the stream is made are at step 0. A key that comes again there shows a run that
/// has no stream, such as one that only scans.
std::optional<std::int64_t> Session::step_of(const Metrics& report) {
  const auto is_new = [this](const Metrics::Entry& one) {
    return keys_before_streams_.insert(one.key).second;
  };
  const std::optional<std::int64_t> step = shards_.finished_steps();
  return step != 0 || shards_.has_stream() || std::ranges::all_of(report, is_new) ? step
                                                                                  : std::nullopt;
}

/// A save and the report next to it are of the same model if no stream has moved between them.
void Session::note_score(std::optional<double> score, bool saves) {
  const std::int64_t steps = shards_.progress().steps;
  const bool is_same_step = steps > 0 && steps == last_report_.steps;
  if (score && is_same_step && last_report_.is_unscored_save) saver_->add_score(iteration_, *score);
  score_for_save_ = score || !is_same_step ? score : last_report_.score;
  last_report_ = {steps, score, saves && !score_for_save_};
}

void Session::renew_decision() {
  // A program that makes a collective call in every step never gets this far.
  constexpr std::int64_t kStaleBatches = 3;
  constexpr std::int64_t kStaleAsks = 5;
  constexpr std::int64_t kStaleAsksInStream = 200;
  if (is_in_call_ || wants_checkpoint_) return;
  const StreamProgress progress = shards_.progress();
  if (progress.batches > 0 && batches_at_round_ == 0) batches_at_round_ = progress.batches - 1;
  // Ranks may ask unequally often within one batch, as once for each micro-batch.
  const bool is_in_stream = progress.batches > 0 && progress.ended == 0;
  if (++asks_since_round_ < (is_in_stream ? kStaleAsksInStream : kStaleAsks) &&
      progress.batches - batches_at_round_ < kStaleBatches)
    return;
  has_asked_to_save_ = true;
  collective([](Channel& channel) { channel.exchange({Call::Kind::should_checkpoint}); });
}

bool Session::has_unsaved_end() const {
  const std::int64_t ended = shards_.progress().ended;
  return ended > 0 && ended != saved_end_;
}

void Session::record_report(Metrics& reduced, Flags flags, const Reduced& plain_score,
                            bool has_state) {
  reduced = resolve(std::move(reduced));
  const bool saves = has_state || has_flag(flags, kHasFiles);
  if (saves && run_.checkpoint && !has_flag(flags, kTookCheckpoint)) {
    throw Refusal(fmt::format(
        "this attempt resumes from {}, but reports a checkpoint without ever having called "
        "session::get_checkpoint(), so fresh weights would displace trained ones. Restore the "
        "checkpoint first, or start another trial.",
        run_.checkpoint->path().filename().string()));
  }
  has_asked_to_save_ = false;
  const auto is_text = [](const auto& entry) {
    return std::holds_alternative<std::string>(entry.value);
  };
  const bool has_text = std::ranges::any_of(reduced, is_text);
  if (has_text) {
    controller_->record(iteration_ + 1, redact(reduced), saves, step_of(reduced));
  } else {
    controller_->record(iteration_ + 1, reduced, saves, step_of(reduced));
  }
  if (plain_score.weight > 0) {
    note_score(plain_score.value, saves);
  } else if (!run_.metric.empty()) {
    note_score(is_plain_number(reduced, run_.metric) ? std::optional{reduced.number(run_.metric)}
                                                     : std::nullopt,
               saves);
  }
}

void Session::save(const Metrics& reduced, const State* state,
                   const std::optional<Checkpoint>& files, CopyFence* fence, bool is_provisional,
                   bool moves) {
  Summary summary = summary_for(reduced, state == nullptr);
  summary.is_provisional = is_provisional && !shards_.progress().ends_epoch && !has_unsaved_end();
  saved_end_ = shards_.progress().ended;
  if (!summary.is_provisional) last_save_ = iteration_;
  if (protection_) protection_->note_save();
  if (state != nullptr) {
    auto copy = saver_->save(summary, *state, fence != nullptr);
    if (fence != nullptr) fence->copy_ = std::move(copy);
  } else {
    saver_->save(summary, files, moves);
  }
  if (has_flag(channel_.last_flags(), kStopIsPending)) {
    wait_for_save(Call::Kind::save);
    if (protection_) protection_->end();
    attempt_.begin_ending({Ending::Kind::stopped, {}});
  }
}

Metrics Session::report(const Metrics& metrics, const State* state,
                        const std::optional<Checkpoint>& files, CopyFence* fence) {
  const auto record = [&](Metrics& reduced, Flags flags, const Reduced& plain_score) {
    record_report(reduced, flags, plain_score, state != nullptr);
  };
  // Before the round, so that a rank which dies just after it has left its part.
  const bool marks = protection_ && !protection_->is_adapters() && !is_in_call_;
  attempt_.throw_if_unwinding();
  if (marks)
    protection_->mark(iteration_ + 1, false,
                      state != nullptr || files ? iteration_ + 1 : last_save_);

  Metrics reduced;
  collective([&](Channel& channel) {
    const bool is_provisional = was_told_to_save_.exchange(false) && is_wish_provisional_;
    const bool moves = files && CheckpointAccess::moves(*files);
    reduced = reducer_->exchange(
        {state != nullptr ? Call::Kind::report_state : Call::Kind::report}, metrics,
        flag_if(files.has_value(), kHasFiles) | flag_if(moves, kMovesFiles), record);
    const Flags flags = channel.last_flags();
    ++iteration_;

    const State* saved = state;
    if (marks && state == nullptr && !has_flag(flags, kHasFiles) && has_flag(flags, kStopIsPending))
      saved = protection_->state_for_stop();
    const bool saves = saved != nullptr || has_flag(flags, kHasFiles);
    if (saves || has_flag(flags, kSaveFailed)) wait_for_save(Call::Kind::save);
    if (saves) save(reduced, saved, files, fence, is_provisional, has_flag(flags, kMovesFiles));
  });
  if (marks) protection_->make_point_if_due();
  return reduced;
}

void Session::protect(Protected what) {
  collective([&](Channel& channel) {
    if (!protection_) protection_ = std::make_unique<Protection>(*this, channel, controller_);
    protection_->protect(std::move(what));
  });
}

void Session::mark_point() {
  attempt_.throw_if_unwinding();
  if (!protection_ || !protection_->is_adapters()) return;
  protection_->mark(iteration_, true, last_save_);
  protection_->make_point_if_due();
}

bool Session::is_marking() const {
  return protection_ && protection_->is_adapters() && protection_->is_marking();
}

void Session::rescue() const {
  if (protection_) protection_->rescue();
}

bool Session::has_spent_points() const {
  const std::optional<Ending> ending = attempt_.ending();
  if (!ending) return true;
  if (ending->kind == Ending::Kind::stopped) return ending->message.empty();  // It has saved.
  if (!protection_) return false;
  if (protection_->has_broken_promise()) return true;  // A rescue may hold half a step.
  return protection_->is_adapters() && ending->kind == Ending::Kind::failed;
}

Metrics Session::reduce(const Metrics& metrics) {
  Metrics reduced;
  collective(
      [&](Channel& /*channel*/) { reduced = reducer_->exchange({Call::Kind::reduce}, metrics); });
  return reduced;
}

void Session::adopt_keep_rules(const CheckpointConfig& rules) {
  wait_for_checkpoint();
  collective([&](Channel& channel) {
    saver_->drain();  // The writer prunes after a commit.
    if (controller_ != nullptr) controller_->adopt_keep_rules(rules);
    channel.exchange({Call::Kind::barrier});
  });
}

void Session::check_nothing_left() {
  collective([this](Channel& channel) {
    const std::string refusal =
        controller_ != nullptr ? controller_->refusal_without_batches() : "";
    if (!refusal.empty()) throw Refusal(refusal);
    channel.exchange({Call::Kind::barrier});
  });
}

void Session::wait_for_checkpoint() {
  collective([this](Channel& channel) {
    channel.exchange({Call::Kind::wait_for_checkpoint});
    wait_for_save(Call::Kind::wait_for_checkpoint);
  });
}

}  // namespace baton::detail
