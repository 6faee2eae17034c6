#pragma once

#include <baton/session.hpp>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include <set>
#include "checkpoint/state/restore_ledger.hpp"
#include "checkpoint/storage/sink.hpp"
#include "data/shards.hpp"
#include "session/channel/channel.hpp"
#include "session/controller.hpp"
#include "session/recovery/protected.hpp"
#include "session/run_context.hpp"

namespace baton::detail {

class MetricReducer;
class Protection;
class Saver;

/// What stands behind the functions of baton::session while `train` runs. The Job owns it, and all
/// that it refers to.
class Session {
 public:
  /// `controller` is null except on rank 0.
  Session(Channel& channel, const RunContext& run, const Shards& shards, Sink& sink,
          Controller* controller);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Collective. Runs `train` and waits for its last save. A stop or a failure is not thrown: it
  /// is left in the Attempt, the same on every rank.
  void run(const std::function<void()>& train);

  // From any thread.
  [[nodiscard]] const Channel& channel() const { return channel_; }
  [[nodiscard]] const RunContext& context() const { return run_; }
  [[nodiscard]] const Shards& shards() const { return shards_; }
  std::optional<Checkpoint> take_checkpoint();
  bool should_checkpoint() {
    has_asked_to_save_ = true;
    const bool is_wanted = wants_checkpoint_;
    if (is_wanted) was_told_to_save_ = true;
    return is_wanted;
  }
  /// Who takes this rank's pictures. Null if they are not stored.
  [[nodiscard]] Controller* picture_taker() const {
    return run_.is_simulated ? nullptr : controller_;
  }

  // From the thread that runs `train`.
  Metrics report(const Metrics& metrics, const State* state, const std::optional<Checkpoint>& files,
                 CopyFence* fence);
  Metrics reduce(const Metrics& metrics);
  void wait_for_checkpoint();
  /// Collective. Rank 0's `rules`, which a framework's settings give, join the trial's own.
  void adopt_keep_rules(const CheckpointConfig& rules);
  /// Collective, for a loop with its own position that finds nothing left to train on. Ends the run
  /// if the trial has finished with other arguments.
  void check_nothing_left();
  /// Holds a round if there has been none for some steps, so that `should_checkpoint` is current.
  void renew_decision();
  /// Whether a stream has given its last batch, and that has not been saved.
  [[nodiscard]] bool has_unsaved_end() const;
  /// These four are as the functions of recovery/protected.hpp.
  void protect(Protected what);
  void mark_point();
  [[nodiscard]] bool is_marking() const;
  void rescue() const;
  /// After `run`: whether the attempt's recovery points are of no more use.
  [[nodiscard]] bool has_spent_points() const;

  /// Collective, inside a collective call. Why nothing may be stored yet: entries of the checkpoint
  /// that the attempt starts from would be lost. Empty if none would.
  std::string find_dropped_entries();
  /// Inside a handler: ends the run on every rank with the exception in flight.
  [[noreturn]] void fail_together();

  /// Runs one of the program's collective calls. What goes wrong in it ends the run on every rank,
  /// since one rank that caught it and went on would be out of step with the others.
  template <typename Body>
  void collective(const Body& body) {
    enter();
    try {
      body(channel_);
      stop_if_overdue();
      attempt_.throw_if_unwinding();
    } catch (...) {
      leave_by_exception();
    }
    leave();
  }

 private:
  void enter();
  void leave();
  [[noreturn]] void leave_by_exception();
  void stop_if_overdue();
  [[nodiscard]] Ending own_failure() const;
  [[nodiscard]] Summary summary_for(const Metrics& metrics, bool has_files);
  // On rank 0, in a report's round.
  void record_report(Metrics& reduced, Flags flags, const Reduced& plain_score, bool has_state);
  std::optional<std::int64_t> step_of(const Metrics& report);
  void note_score(std::optional<double> score, bool saves);
  void save(const Metrics& reduced, const State* state, const std::optional<Checkpoint>& files,
            CopyFence* fence, bool is_provisional, bool moves);
  void wait_for_save(Call::Kind call);
  void leave_train();
  void finish_last_save();

  Channel& channel_;
  Attempt& attempt_;
  const RunContext& run_;
  const Shards& shards_;
  std::set<std::string> keys_before_streams_;
  Controller* controller_;
  std::int64_t iteration_;
  bool is_in_call_ = false;
  std::atomic<bool> took_checkpoint_ = false;
  std::atomic<bool> wants_checkpoint_ = false;
  std::atomic<bool> has_asked_to_save_ = false;
  std::atomic<bool> was_told_to_save_ = false;  ///< Since the last report.
  bool is_wish_provisional_ = false;
  std::int64_t batches_at_round_ = 0;
  std::int64_t asks_since_round_ = 0;
  std::int64_t saved_end_ = 0;
  std::optional<RestoreLedger> ledger_;
  bool is_all_restored_ = false;
  std::int64_t last_save_ = 0;  ///< Its iteration, unless it has failed or is provisional.

  /// On rank 0: what the last report had, for lending scores between neighbours.
  struct LastReport {
    std::int64_t steps = 0;
    std::optional<double> score{};
    bool is_unscored_save = false;
  } last_report_;
  std::optional<double> score_for_save_;

  std::unique_ptr<MetricReducer> reducer_;
  std::unique_ptr<Saver> saver_;
  std::unique_ptr<Protection> protection_;  ///< Null until something is protected.
};

/// Makes `session` the one that baton::session's functions reach, with this thread as the one that
/// runs `train`. Null for none.
void set_active_session(Session* session);

/// As session::should_checkpoint, but not for a stream's last batch: for loops that save at their
/// end.
bool is_save_due();
/// The other half: whether a stream has given its last batch, and that has not been saved.
bool has_unsaved_end();

/// As `session_for_collective`, for a call whose result would be wrong without the other ranks.
/// Outside a session it throws Error if a launcher has started several.
Session* session_for_exchange(std::string_view function, std::string_view fallback);

/// Takes the warnings of calls outside a session, in place of the log. It runs under a lock.
using OutsideWarning = void (*)(std::string_view function, std::string_view fallback);
void divert_outside_warnings(OutsideWarning warn);

/// The session for a collective call. Outside one it warns, once, that `function` does `fallback`,
/// and returns null. Throws Error on a thread that does not run `train`.
Session* session_for_collective(std::string_view function, std::string_view fallback);

}  // namespace baton::detail
