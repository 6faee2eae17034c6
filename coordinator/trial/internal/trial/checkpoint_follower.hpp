#pragma once

#include <baton/checkpoint.hpp>
#include <baton/result.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

inline constexpr std::string_view kFollowersFolder = "followers";

/// What is behind `baton.follow`: it goes through a trial's checkpoints, oldest first, and for as
/// long as it lives holds those that it has not finished against pruning. For one thread at a time.
/// Calls throw Error.
class CheckpointFollower {
 public:
  struct News {
    std::optional<Checkpoint> checkpoint{};
    std::vector<std::int64_t> skipped{};  ///< Iterations that were pruned before their turn.
    /// With nothing to come: how the last attempt ended, if no job holds the trial.
    Status status = Status::running;
  };

  /// Throws Refusal if the path is no trial, or another process follows it under this name.
  CheckpointFollower(const Path& trial, const std::string& name, std::int64_t backlog);
  CheckpointFollower(const CheckpointFollower&) = delete;
  CheckpointFollower& operator=(const CheckpointFollower&) = delete;
  ~CheckpointFollower();

  /// Counts the checkpoint that it gave last as finished, and looks for the next. Let half a second
  /// pass after a call that gives none.
  News next();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// Whether a job may yet make a trial there, so that a follower should wait and not refuse.
bool awaits_first_job(const Path& trial);

}  // namespace baton::detail
