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

namespace baton::detail {

/// NaN unless the key is there and is a number.
double score_in(const Metrics& metrics, const std::string& key);

/// Ranks a trial's checkpoints and prunes them. It knows them only from their folders, so there is
/// no second record that could disagree. For one thread at a time, apart from `note_report`.
class CheckpointManager {
 public:
  CheckpointManager(CheckpointStore store, CheckpointConfig config);

  /// Throws Refusal if the report has a checkpoint and a score that is not a number.
  void note_report(const Metrics& metrics, bool has_checkpoint);

  /// Deletes what no rule keeps. One whose description cannot be read is left alone.
  void prune();

  /// Sets the result's latest and best checkpoints.
  void describe(Result& result);

 private:
  /// Looks at the folder again, and reads the descriptions of those that are new.
  std::vector<Candidate> candidates();
  void warn_of_unknown_metric();

  CheckpointStore store_;
  CheckpointConfig config_;
  std::map<std::int64_t, std::shared_ptr<const StoredCheckpoint>> known_;

  std::mutex mutex_;
  bool may_warn_;
  std::set<std::string> reported_keys_;
};

}  // namespace baton::detail
