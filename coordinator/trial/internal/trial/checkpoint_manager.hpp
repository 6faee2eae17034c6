#pragma once

#include <baton/checkpoint_config.hpp>
#include <baton/result.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/retention.hpp"
#include "checkpoint/storage/store.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "trial/best_model.hpp"

namespace baton::detail {

/// NaN unless the key is there and is a number.
double score_in(const Metrics& metrics, const std::string& key);

/// Ranks a trial's checkpoints, prunes them and exports the best. It knows them only from their
/// folders, so there is no second record that could disagree. For one thread at a time, apart from
/// `note_report`. A simulation reads the folder once, and from then on changes only its own picture
/// of it.
///
/// A save does not pay for all that are kept. Once they are many, the folder is read whole only now
/// and then, and in between only those still in play are ranked. One that is added by hand is then
/// seen late, which can only put off a deletion. One that is removed by hand is seen before
/// anything is deleted on the strength of it.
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

  /// Makes the next pruning or export read the whole folder.
  void look_again();

  /// Sets the result's checkpoints to those that are on disk, even in a simulation.
  void describe(Result& result);

 private:
  /// Looks at the folder again, and reads the descriptions of those that are new.
  std::vector<Candidate> read_candidates();
  [[nodiscard]] bool is_time_to_look() const;
  /// Enough of them to tell the best, and which to prune. In order.
  std::vector<Candidate> contenders();
  [[nodiscard]] bool are_present(std::span<const Candidate> candidates) const;
  /// Reads its description, unless that is known. False if it cannot be ranked.
  bool learn(std::int64_t iteration);
  void forget(std::int64_t iteration);
  [[nodiscard]] std::vector<Candidate> scored(const Iterations& iterations) const;
  [[nodiscard]] bool outranks_all(const Summary& exported, std::vector<Candidate> all) const;
  void warn_of_unknown_metric();
  /// A simulation shows what a real run logs for debugging.
  void log_action(const std::string& line) const;

  CheckpointStore store_;
  CheckpointConfig config_;
  std::map<std::int64_t, std::shared_ptr<const StoredCheckpoint>> known_;
  /// All but those that stay whatever is saved later and cannot become the best.
  Iterations prunable_;
  bool has_read_folder_ = false;
  std::int64_t saves_since_look_ = 0;
  BestModel best_model_;

  std::mutex mutex_;
  bool may_warn_;
  std::set<std::string> reported_keys_;
  std::map<std::int64_t, Metrics> simulated_reports_;  ///< Until their saves are done.
};

}  // namespace baton::detail
