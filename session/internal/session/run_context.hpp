#pragma once

#include <baton/checkpoint.hpp>
#include <baton/metrics.hpp>

#include <optional>
#include <string>

#include "core/file_system.hpp"

namespace baton::detail {

/// What a rank knows about the attempt that it is a part of. The Job fills it in, and it does not
/// change once `train` runs, so any thread may read it.
struct RunContext {
  std::string experiment{};
  std::string trial{};
  std::string trial_id{};
  Path trial_dir{};
  int attempt = 0;
  Metrics params{};
  std::string metric{};  ///< The one that ranks checkpoints.

  bool sees_storage = false;  ///< This rank has proved that it can write where rank 0 does.
  bool all_see_storage = false;
  /// To resume from, verified, and where this rank can read it.
  std::optional<Checkpoint> checkpoint{};
  bool is_simulated = false;            ///< Pictures are not kept.
  std::optional<bool> file_per_node{};  ///< As in rank 0's CheckpointConfig.
};

}  // namespace baton::detail
