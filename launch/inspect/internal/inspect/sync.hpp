#pragma once

#include <baton/trackers.hpp>

#include <string>

namespace baton::launch {

struct SyncOptions {
  std::string path{};
  std::string to{};
  bool follow = false;
  bool afresh = false;
  // Those that several trackers have are set in each.
  trackers::MlflowOptions mlflow{};
  trackers::WandbOptions wandb{};
  trackers::CometOptions comet{};
};

/// `baton sync`. Returns the exit code, and throws what the tracker throws.
int sync(const SyncOptions& options);

}  // namespace baton::launch
