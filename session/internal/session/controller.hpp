#pragma once

#include <baton/checkpoint_config.hpp>
#include <baton/metrics.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "checkpoint/format/description.hpp"
#include "checkpoint/lenders.hpp"
#include "core/images/picture.hpp"
#include "session/signals.hpp"

namespace baton::detail {

/// What rank 0 tells all ranks at a collective call.
struct Decision {
  bool wants_checkpoint = false;
  bool stop_is_pending = false;  ///< The next checkpoint ends the run.
  bool stop_is_overdue = false;  ///< The run ends now, without one.
  bool is_provisional = false;   ///< If it wants a checkpoint, only the default interval does.
};

/// Rank 0's logic, as the session sees it. The session carries reports to it and does what it says.
/// The Job owns it.
class Controller {
 public:
  virtual ~Controller() = default;

  // On the training thread, while the other ranks wait.

  /// `signals` are those that any rank has had.
  virtual Decision decide(Signals signals) = 0;
  /// Takes a reduced report. An exception ends the run.
  virtual void record(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint,
                      std::optional<std::int64_t> step) = 0;
  /// The program has asked whether to save since its last report, and has not reported since.
  virtual void note_chance_to_save() = 0;
  /// For the save that begins.
  virtual Lenders lenders() = 0;
  /// A save has been handed to the writer, after holding up the loop for `stall`.
  virtual void note_save(Seconds stall) = 0;
  /// Comes before the attempt's first recovery point.
  virtual void expect_points() = 0;
  /// Rank 0 has written its part of one. `progress` grows with the run, across its attempts.
  virtual void note_point(std::int64_t progress) = 0;
  /// Makes the reports so far durable. No save is being written.
  virtual void sync_reports() = 0;
  /// Takes a framework's keep rules. The writer is idle.
  virtual void adopt_keep_rules(const CheckpointConfig& rules) = 0;
  /// Unless it is empty, a training loop with nothing left must be refused with this.
  [[nodiscard]] virtual std::string refusal_without_batches() const = 0;

  // On any thread.

  /// Keeps a picture for the next report. It does not wait for the storage.
  virtual void add_picture(std::string key, Picture picture) = 0;

  // On the writer thread.

  /// Makes all that was reported up to the checkpoint durable, and then calls `publish`, which
  /// commits it. An exception fails the save.
  virtual void commit(const Summary& summary, const std::function<void()>& publish) = 0;
  /// Follows each commit that succeeded.
  virtual void prune() = 0;
  /// Gives a checkpoint, which may have failed, the score of the report after it.
  virtual void add_score(std::int64_t iteration, double score) = 0;
  /// Follows each save that failed. Calls `discard` if the trial is still this job's to change.
  virtual void abort_save(const std::function<void()>& discard) = 0;
};

}  // namespace baton::detail
