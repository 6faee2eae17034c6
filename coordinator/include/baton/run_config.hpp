#pragma once

#include <baton/checkpoint.hpp>
#include <baton/checkpoint_config.hpp>
#include <baton/count.hpp>
#include <baton/dataset.hpp>
#include <baton/metrics.hpp>
#include <baton/trackers.hpp>

#include <chrono>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace baton {

namespace detail {
/// If it could throw, g++ 12 would warn about every RunConfig that is given in nested braces.
std::vector<std::shared_ptr<Tracker>> default_trackers() noexcept;
}  // namespace detail

/// Names a checkpoint, by its path or as a Checkpoint. Empty for none.
struct CheckpointPath {
  CheckpointPath() = default;
  CheckpointPath(std::nullopt_t /*none*/) {}
  template <std::convertible_to<std::filesystem::path> Text>
  CheckpointPath(Text text) : path(std::move(text)) {}
  CheckpointPath(const Checkpoint& checkpoint) : path(checkpoint.path()) {}
  CheckpointPath(const std::optional<Checkpoint>& checkpoint)
      : path(checkpoint ? checkpoint->path() : std::filesystem::path{}) {}

  explicit operator bool() const { return !path.empty(); }

  std::filesystem::path path;
};

/// For the recovery points of `session::protect`.
struct RecoveryConfig {
  /// The time between periodic points. Unset: so that they take a hundredth of the time. Zero: no
  /// point of any kind is made or used.
  std::optional<Seconds> interval{};
  /// Where each node keeps its own: in memory, or on a local disk. Empty for /dev/shm.
  std::filesystem::path folder{};
};

/// The settings of a run. Rank 0's count, except that each rank reads its own `datasets`.
struct RunConfig {
  /// The run lives in storage/experiment/trial. Only rank 0 must see it.
  std::filesystem::path storage = "runs";
  /// Empty for the program's name.
  std::string experiment{};
  /// Empty for the scheduler's array index, or else "main".
  std::string trial{};

  CheckpointConfig checkpoints{};
  std::map<std::string, Dataset> datasets{};

  /// Hyper-parameters. A resume with other ones is refused, unless `may_change` lists their keys.
  Metrics params{};
  std::vector<std::string> may_change{};

  /// Fixes the order of the data.
  std::uint64_t seed = 0;

  /// Another run's checkpoint to continue, with its iteration and data positions. It is used only
  /// while the trial has none of its own, and is never changed.
  CheckpointPath resume_from{};

  /// The run saves and stops within this time of the call to `fit`. It also keeps to the
  /// scheduler's limit, where it can learn that.
  std::optional<Seconds> time_limit{};
  /// How long after SIGTERM or SIGINT the run waits for a checkpoint before it stops without one.
  Seconds stop_timeout = std::chrono::minutes{2};
  /// How long ranks wait for one that has gone silent. Zero: for ever.
  Seconds hang_timeout = std::chrono::minutes{30};

  /// Who follows the journal. None of them can fail or hold up training.
  std::vector<std::shared_ptr<Tracker>> trackers = detail::default_trackers();
  /// How long `fit` waits at its end for trackers that are behind; at most 5 s unless it finished.
  Seconds tracker_timeout = std::chrono::seconds{30};

  /// The longest that a rank may go between collective calls, which catches a job that is stuck in
  /// its own MPI or NCCL call. Zero: no limit.
  Seconds step_timeout{};

  RecoveryConfig recovery{};
};

}  // namespace baton
