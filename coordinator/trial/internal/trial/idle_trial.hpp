#pragma once

#include <baton/checkpoint_config.hpp>

#include <memory>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

class Mirror;
class TrialStorage;

/// A trial that no job runs, whose checkpoints are pruned from outside just as a job would. For one
/// thread at a time. Calls throw Error.
class IdleTrial {
 public:
  /// Takes the trial's lease, unless it `is_dry`. Then nothing changes.
  IdleTrial(const Path& trial, bool is_dry);
  IdleTrial(const IdleTrial&) = delete;
  IdleTrial& operator=(const IdleTrial&) = delete;
  ~IdleTrial();

  /// Throws Refusal unless every byte of the latest and of the best checkpoint is sound.
  void verify(const CheckpointConfig& rules);
  /// Renews `best_model` if the rules have one, and returns the checkpoints that it has deleted.
  std::vector<Path> prune(const CheckpointConfig& rules, bool spares_unscored = false);
  /// Deletes a folder in checkpoints/ that was set aside.
  void remove(const Path& folder);

 private:
  Path trial_;
  bool is_dry_;
  std::unique_ptr<Mirror> mirror_;
  std::unique_ptr<TrialStorage> storage_;
};

/// For a follower of a run that has finished: applies the run's rules to the checkpoints that have
/// a score, since another follower may yet come for the rest. It leaves a trial alone that a job
/// has taken again. A failure only warns.
void prune_after_follower(const Path& trial);

}  // namespace baton::detail
