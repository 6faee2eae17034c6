#pragma once

#include <baton/baton.hpp>

#include <chrono>
#include <filesystem>
#include <thread>

#include "timing.hpp"

namespace baton::bench {

/// Pruning goes on after a checkpoint is durable, and would weigh on whatever is timed next. For
/// runs that keep one checkpoint.
inline void wait_for_pruning() {
  const auto folder = session::get_trial_dir() / "checkpoints";
  const Stopwatch watch;
  while (std::distance(std::filesystem::directory_iterator{folder}, {}) > 1) {
    if (watch.seconds() > 60) throw Error{"old checkpoints are still in " + folder.string()};
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
}

}  // namespace baton::bench
