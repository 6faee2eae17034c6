#pragma once

#include <baton/trackers.hpp>

#include <string>

namespace baton::inspect {

struct SyncOptions {
  std::string path{};
  std::string to{};
  bool follow = false;
  bool afresh = false;
  // An option that several trackers share, such as the run's name, is set in each of these.
  trackers::MlflowOptions mlflow{};
  trackers::WandbOptions wandb{};
  trackers::CometOptions comet{};
};

/// `baton sync`: sends a trial's journal to a tracker, which it makes and owns, from the caller's
/// thread. Safe while a job runs. Returns the exit code, or throws what the tracker throws. The
/// next call then goes on from the tracker's stored cursor. With `follow`, it retries all but
/// a Refusal.
int sync(const SyncOptions& options);

}  // namespace baton::inspect

namespace baton::launch {
using inspect::SyncOptions;
}  // namespace baton::launch
