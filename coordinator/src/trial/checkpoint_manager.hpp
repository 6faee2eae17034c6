#pragma once

#include <baton/checkpoint_config.hpp>
#include <baton/result.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/src/retention.hpp"
#include "checkpoint/src/store.hpp"
#include "checkpoint/src/stored_checkpoint.hpp"
#include "coordinator/src/trial/best_model.hpp"

namespace baton::detail {

/// NaN unless the key is there and is a number.
double score_in(const Metrics& metrics, const std::string& key);

/// Ranks a trial's checkpoints, prunes them and exports the best. It knows them only from their
/// folders, so there is no second record that could disagree. For one thread at a time, apart from
/// `note_report`. A simulation reads the folder once, and from then on changes only its own picture
/// of it.
class CheckpointManager {
 public:
  CheckpointManager(CheckpointStore store, CheckpointConfig config);

  /// Throws Refusal if the report has a checkpoint and a score that is not a number.
  void note_report(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint);

  /// Follows each commit, real or simulated.
  void note_saved(std::int64_t iteration);
  /// Tells a simulation that a real run would have set this checkpoint aside.
  void simulate_setting_aside(const Path& checkpoint);

  /// Deletes what no rule keeps. One whose description cannot be read is left alone.
  void prune();

  /// With `export_best`, brings the export up to date, which may call HDF5.
  void export_best();

  /// Sets the result's checkpoints to those that are on disk, even in a simulation.
  void describe(Result& result);

 private:
  /// Looks at the folder again, and reads the descriptions of those that are new.
  std::vector<Candidate> read_candidates();
  /// The same, but for a simulation.
  std::vector<Candidate> candidates();
  [[nodiscard]] bool outranks_all(const Summary& exported, std::vector<Candidate> all) const;
  void warn_of_unknown_metric();
  /// A simulation shows what a real run logs for debugging.
  void log_action(const std::string& line) const;

  CheckpointStore store_;
  CheckpointConfig config_;
  std::map<std::int64_t, std::shared_ptr<const StoredCheckpoint>> known_;
  bool has_read_folder_ = false;
  BestModel best_model_;

  std::mutex mutex_;
  bool may_warn_;
  std::set<std::string> reported_keys_;
  std::map<std::int64_t, Metrics> simulated_reports_;  ///< Until their saves are done.
};

}  // namespace baton::detail
