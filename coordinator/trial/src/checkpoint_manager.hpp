#pragma once

#include <baton/checkpoint_config.hpp>

#include <chrono>
#include <cstdint>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "best_model.hpp"
#include "checkpoint/retention.hpp"
#include "checkpoint_catalog.hpp"
#include "follower_record.hpp"
#include "trial_storage.hpp"

namespace baton::detail {

/// Ranks a trial's checkpoints, and decides which to prune and which to export. It knows them only
/// from their own descriptions, so there is no second record that could disagree. For one thread at
/// a time, apart from `note_report` and `lenders`.
///
/// The cost of a save does not grow with the number kept. Once they are many, the whole folder is
/// scanned only now and then, and in between only those that could still be pruned are ranked. One
/// that is added by hand is then seen late, which can only put off a deletion. One that is removed
/// by hand is noticed before it can cause another's deletion. So is one that has lost a file,
/// unless very many are kept and saves come too fast to look at all their files each time.
class CheckpointManager {
 public:
  using Now = std::chrono::steady_clock::time_point (*)();

  CheckpointManager(const Path& trial_dir, TrialStorage& storage, CheckpointConfig config,
                    Now now = std::chrono::steady_clock::now);

  /// Throws Refusal if the report has a checkpoint and a score that is not a number.
  void note_report(const Metrics& metrics, bool has_checkpoint);
  /// Follows each commit.
  void note_saved(std::int64_t iteration, bool is_provisional = false);
  /// For the next save. They come from the checkpoints at the start, and from each that is added.
  Lenders lenders();
  void find_lenders();
  void add_lender(const Summary& summary);
  /// Stores a score that came after the commit, if the checkpoint is there.
  void add_score(std::int64_t iteration, double score);

  /// Deletes what no rule keeps, and returns that. One that is pinned, held by a follower,
  /// unreadable, incomplete or another trial's is left alone.
  Iterations prune(bool spares_unscored = false);
  /// For pruning outside a job, which knows no reports to compare the metric with.
  void skip_metric_warning() { may_warn_ = false; }
  /// With `export_best`, brings the export up to date, which may call HDF5.
  void export_best();
  /// Makes the next pruning or export scan the whole folder.
  void request_scan() { needs_scan_ = true; }

 private:
  /// Reads the scores that other processes have added since the last call.
  void take_scores();
  void note_metrics(std::int64_t iteration, const Metrics& metrics);
  /// Those of them that are neither pinned nor held.
  Iterations remove(const Iterations& unwanted);
  [[nodiscard]] bool is_scan_due() const;
  /// All checkpoints, by iteration.
  std::vector<Candidate> scan();
  /// Enough of them to tell which is the best and which to prune, by iteration.
  std::vector<Candidate> shortlist();
  [[nodiscard]] bool all_exist(std::span<const Candidate> candidates) const;
  [[nodiscard]] bool are_whole(const Iterations& kept, std::span<const Candidate> all);
  [[nodiscard]] bool is_last_copy_of_best(const Summary& exported,
                                          std::vector<Candidate> all) const;
  /// Negative if none can be called the best.
  [[nodiscard]] std::int64_t best_of(std::span<const Candidate> all) const;
  void keep_a_fallback(Iterations& kept, std::span<const Candidate> all);
  void warn_of_unknown_metric();

  Path trial_dir_;
  TrialStorage& storage_;
  CheckpointCatalog& catalog_;
  CheckpointConfig config_;
  /// All but those that stay whatever is saved later and cannot become the best.
  Iterations prunable_;
  bool needs_scan_ = true;
  bool may_have_provisional_ = true;
  std::int64_t saves_since_scan_ = 0;
  std::int64_t just_saved_ = -1;
  std::int64_t turns_ = 0;
  Now now_;
  std::chrono::steady_clock::time_point next_full_check_ =
      std::chrono::steady_clock::time_point::min();
  BestModel best_model_;
  Holds holds_;
  std::set<std::string> taken_scores_;

  std::mutex mutex_;  ///< For all below, which the training thread uses too.
  std::vector<Candidate> lenders_;
  bool may_warn_;
  std::set<std::string> reported_keys_;
};

}  // namespace baton::detail
