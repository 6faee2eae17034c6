#pragma once

#include <baton/checkpoint_config.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/retention.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "target.hpp"

namespace baton::launch {

struct ListedCheckpoint {
  Path folder{};
  std::int64_t iteration = 0;
  Metrics metrics{};
};

struct UnreadableCheckpoint {
  Path folder{};
  std::string fault{};
};

/// A trial's checkpoints, oldest first, as their descriptions give them. Their data is not read.
struct CheckpointList {
  std::vector<ListedCheckpoint> readable{};
  std::vector<UnreadableCheckpoint> unreadable{};

  [[nodiscard]] std::vector<detail::Candidate> candidates(const std::string& metric) const;
  /// Null if there are none.
  [[nodiscard]] const ListedCheckpoint* best(const std::string& metric, Order order) const;
};

/// One that is pruned meanwhile is left out.
CheckpointList list_checkpoints(const Path& trial_dir);

/// Whether a checkpoint that failed to be read has been pruned or set aside, and so is not damaged.
/// Both take its name away before they touch its files.
bool is_gone(const Path& checkpoint);

/// Throws Damage if its folder is named after another iteration than its own.
void check_name(const detail::StoredCheckpoint& checkpoint);

}  // namespace baton::launch
