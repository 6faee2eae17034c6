#pragma once

#include <baton/checkpoint_config.hpp>
#include <baton/metrics.hpp>
#include <baton/result.hpp>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/format/description.hpp"
#include "checkpoint/lenders.hpp"
#include "checkpoint/lineage.hpp"
#include "trial/media_store.hpp"
#include "trial/run_record.hpp"

namespace baton::detail {

class CheckpointManager;
class Mirror;
class TrialStorage;
struct StartingPoint;

struct TrialOptions {
  Path folder{};
  std::string experiment{};
  std::string trial{};
  CheckpointConfig checkpoints{};
  Metrics params{};
  std::vector<std::string> may_change{};
  Path resume_from{};
  Metrics settings{};                       ///< For run.json, apart from the keep rules.
  std::function<void()> on_stop_request{};  ///< Called on another thread after `baton stop`.
  /// The settings that flags, variables or a file gave, as in "checkpoints.keep".
  std::vector<std::string> set_from_outside{};
  std::optional<std::vector<std::string>> arguments{};  ///< The program's, without secrets.
  Mirror* mirror = nullptr;  ///< For a trial in a bucket. `folder` is then this one's.
};

/// One attempt at a trial, and the only writer of its folder. Rank 0 owns it; it needs no MPI.
///
/// The calls come in the order in which they are declared. Those from `commit` to `prune` may
/// come from the writer thread, one at a time, while the training thread calls `record`. After any
/// failure or crash, the next attempt can resume from the last checkpoint that was committed.
///
/// With `checkpoints.simulate` it only reads the folder, which need not exist.
class Trial {
 public:
  /// Creates the folder and takes its lease, and changes nothing else. Throws Refusal if it cannot
  /// be written, is in use, or has a newer format.
  explicit Trial(TrialOptions options);
  ~Trial();

  [[nodiscard]] const Path& folder() const { return options_.folder; }
  /// The same, or the address that it mirrors.
  [[nodiscard]] const Path& location() const;
  [[nodiscard]] bool is_simulated() const { return options_.checkpoints.simulate; }
  /// The lease's file: a rank that finds it shares this folder. Empty in a simulation.
  [[nodiscard]] Path proof_of_access() const;
  [[nodiscard]] bool is_asked_to_stop() const;

  /// The checkpoints to try: its own, newest first, or if it has none, `resume_from`.
  [[nodiscard]] std::vector<Path> candidates();

  /// The recovery points that may serve in their place.
  [[nodiscard]] Lineage lineage() const;
  /// Takes the one with this name, which was made at `time`, and adds what only the trial knows to
  /// its summary.
  void adopt_point(const std::string& name, double time, Summary& summary);

  /// Settles where the attempt starts. `verified` is that point, or the first candidate that is
  /// good, and `damage` says what is wrong with each one before it. Throws Refusal, with nothing
  /// changed, if none is good or the params have changed.
  void choose(const std::optional<Summary>& verified, const std::vector<std::string>& damage);

  [[nodiscard]] const std::string& id() const { return record_.id; }
  [[nodiscard]] int attempt() const { return attempt_.number; }
  /// For this attempt's recovery points.
  [[nodiscard]] const std::string& point_token() const { return attempt_.points; }
  [[nodiscard]] bool has_own_checkpoints() const { return has_own_checkpoints_; }

  [[nodiscard]] const std::vector<SkippedBatches>& skips() const { return record_.skips; }

  /// After `choose`.
  [[nodiscard]] bool is_resume() const;
  [[nodiscard]] bool was_finished() const;

  /// The keep rules in force, with those that the trial remembers.
  [[nodiscard]] const CheckpointConfig& checkpoints() const { return options_.checkpoints; }
  /// Unless it is empty, a loop over a training stream with nothing left must be refused with this.
  [[nodiscard]] std::string refusal_without_batches() const;
  /// After `begin`. Unless it is empty, a run whose loops have taken no step must end with this.
  /// Without a framework's loop, one that goes on reporting is taken to train with no stream.
  /// One that only repeats its parent gets a warning.
  [[nodiscard]] std::string refusal_of_idle_branch(bool has_frameworks_loop) const;

  /// Repairs what a crash has left, prunes, and records the attempt. If the trial has finished
  /// already, the attempt is recorded only at its first report. `step` is the one it starts at.
  void begin(int world_size, std::vector<std::string> hosts, std::optional<std::int64_t> step = {},
             Provenance provenance = {});

  /// Joins a framework's keep rules with the run's own, in place of any earlier ones. The trial
  /// remembers them, since it prunes before the program gives them again. No commit may be under
  /// way.
  void adopt_keep_rules(const CheckpointConfig& rules);

  /// For the next save, once the last has ended.
  [[nodiscard]] Lenders lenders() const;

  /// Takes the pictures for the next `record`.
  MediaStore& media();

  /// Adds a report to the journal. The first call rolls the journal back to the starting point.
  /// That call, and one with pictures, may wait for the disk. A journal that began without steps
  /// goes on without, and in any other they never fall.
  void record(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint,
              std::optional<std::int64_t> step = {});

  /// Comes before a recovery point, which counts only if its attempt is recorded.
  void ensure_recorded();
  /// Makes the reports so far durable. No commit may be under way.
  void sync();

  /// Makes the journal and the pictures durable, checks the lease, calls `publish` to give the
  /// checkpoint its name, and ranks it. A simulation calls `publish` too, so that must then be dry.
  void commit(const Summary& summary, const std::function<void()>& publish);
  /// Calls `discard` and removes what unfinished saves have left, but only while this job holds
  /// the trial, which a simulation never does. A failure only warns.
  void abort_save(const std::function<void()>& discard);
  /// Gives a checkpoint the score of the next report, and prunes. A failure only warns.
  void add_score(std::int64_t iteration, double score);
  /// Deletes what no keep rule wants, and renews the export. A failure only warns.
  void prune();

  /// Records how the attempt ended. `reason` is its error, or what stopped it. If that cannot be
  /// written, the result's status is `failed`.
  Result end(Status status, const std::string& reason);

 private:
  /// Only those that are newer than the newest of its own are looked at.
  void leave_out_foreign(std::map<std::int64_t, Path>& found);
  void settle_steps(std::optional<std::int64_t> step);
  void record_attempt();
  void record_end();
  void export_best();

  TrialOptions options_;
  CheckpointConfig own_rules_;  ///< Without a framework's.
  std::unique_ptr<TrialStorage> storage_;
  std::unique_ptr<CheckpointManager> manager_;
  RunRecord record_;
  bool has_own_checkpoints_ = false;
  std::int64_t newest_checkpoint_ = -1;

  std::vector<Path> candidates_;
  std::unique_ptr<const StartingPoint> start_;
  AttemptRecord attempt_;
  bool is_recorded_ = false;
  bool is_without_steps_ = false;
  bool may_regain_steps_ = false;  ///< Those reports may only have come before the stream.
  std::optional<Metrics> last_report_;
};

/// The log file of a rank that can write to the storage.
Path log_file_for(const Path& trial_dir, int rank);

}  // namespace baton::detail
