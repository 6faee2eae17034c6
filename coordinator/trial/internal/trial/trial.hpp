#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/format/description.hpp"
#include "checkpoint/storage/store.hpp"
#include "trial/checkpoint_manager.hpp"
#include "trial/journal.hpp"
#include "trial/lease.hpp"
#include "trial/media_store.hpp"
#include "trial/run_record.hpp"

namespace baton::detail {

struct TrialOptions {
  Path folder{};
  std::string experiment{};
  std::string trial{};
  CheckpointConfig checkpoints{};
  Metrics params{};
  std::vector<std::string> may_change{};
  Path resume_from{};
  Metrics settings{};                       ///< As run.json records them.
  std::function<void()> on_stop_request{};  ///< As the Lease's.
};

/// A trial's folder in the hands of its one writer, for one attempt. It needs no MPI. The calls
/// come in the order in which they are declared; the three for saves may come from the writer
/// thread. With `checkpoints.simulate` it only reads the folder, which need not exist.
class Trial {
 public:
  /// Creates the folder or takes it over, and changes nothing else. Throws Refusal if it cannot be
  /// written, is in use, or has a newer format.
  explicit Trial(TrialOptions options);

  [[nodiscard]] const Path& folder() const { return folder_; }
  [[nodiscard]] bool is_simulated() const { return options_.checkpoints.simulate; }
  /// Empty in a simulation.
  [[nodiscard]] Path proof_of_access() const { return lease_ ? lease_->file() : Path{}; }
  [[nodiscard]] bool is_asked_to_stop() const { return lease_ && lease_->is_asked_to_stop(); }

  /// The checkpoints to try, newest first: its own, or if it has none, `resume_from`.
  [[nodiscard]] std::vector<Path> candidates() const;

  /// Settles where the attempt starts: from the first candidate that verified, after those that did
  /// not, whose faults are `damage`. Throws Refusal, with nothing changed, if none is good or the
  /// params have changed.
  void choose(const std::optional<Summary>& start, const std::vector<std::string>& damage);

  [[nodiscard]] const std::string& id() const { return record_.id; }
  [[nodiscard]] int attempt() const { return attempt_.number; }

  /// Repairs what a crash has left, and records the attempt. For a finished trial, the record
  /// waits for the first report.
  void begin(int world_size, std::vector<std::string> hosts);

  /// Takes the pictures for the next `record`.
  MediaStore& media() { return media_; }

  /// The first rolls the journal back to the start. That one, and one with pictures, may wait for
  /// the disk.
  void record(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint);

  /// Makes the journal and the pictures durable, checks the lease, calls `publish` to give the
  /// checkpoint its name, and ranks it. A simulation calls `publish` too, so that must then be dry.
  void commit(std::int64_t iteration, const std::function<void()>& publish);
  /// Calls `discard` and removes what unfinished saves have left, but only while this job holds
  /// the trial, which a simulation never does. A failure only warns.
  void abort_save(const std::function<void()>& discard);
  /// Deletes what no keep rule wants, and renews the export. A failure only warns.
  void prune();

  void clear_leftovers();

  /// Records how the attempt ended. `reason` is its error, or what stopped it. A failure to do so
  /// fails the result.
  Result end(Status status, const std::string& reason);

 private:
  void check_params(const Summary& start) const;
  void identify(const std::optional<Summary>& start);
  void check_lease();
  void begin_simulation();
  void export_best();
  void record_attempt();
  void record_end(Status status, const std::string& reason);

  TrialOptions options_;
  Path folder_;
  std::unique_ptr<Lease> lease_;  ///< Null in a simulation.
  CheckpointStore store_;
  CheckpointManager manager_;
  MediaStore media_;
  RunRecord record_;
  bool has_own_checkpoints_;

  std::vector<std::pair<Path, std::string>> damaged_;
  AttemptRecord attempt_;
  bool is_recorded_ = false;
  bool journal_is_slow_ = false;
  std::optional<Journal> journal_;
  std::optional<Metrics> last_report_;
};

/// Where a rank that sees the storage logs.
Path log_file_for(const Path& trial_dir, int rank);

}  // namespace baton::detail
