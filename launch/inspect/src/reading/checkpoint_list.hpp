#pragma once

#include <baton/checkpoint_config.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/retention.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "reading/target.hpp"
#include "trial/journal_reader.hpp"

namespace baton::inspect {

struct ListedCheckpoint : detail::Summary {
  Path folder{};
};

struct UnreadableCheckpoint {
  Path folder{};
  std::string error{};
};

/// A trial's checkpoints, oldest first, as their descriptions give them. Their data is not read.
struct CheckpointList {
  std::vector<ListedCheckpoint> readable{};
  std::vector<UnreadableCheckpoint> unreadable{};
  /// As `read_scores`, also of checkpoints that are gone. Those in `readable` have theirs.
  std::vector<detail::JournalLine> scores{};

  [[nodiscard]] std::vector<detail::Candidate> candidates(const std::string& metric) const;
  /// Null if none can be called the best.
  [[nodiscard]] const ListedCheckpoint* best(const std::string& metric,
                                             std::optional<Order> order) const;
};

/// A checkpoint that a running job prunes meanwhile is left out.
CheckpointList list_checkpoints(const Path& trial_dir);

/// Adds its own of a trial's `scores` to a checkpoint's metrics.
void add_scores(const std::vector<detail::JournalLine>& scores, detail::Summary& checkpoint);

/// Nothing if the folder is not a checkpoint, or cannot be read.
std::optional<detail::Summary> summary_if_readable(const Path& folder);

/// Whether a checkpoint that failed to be read has been pruned or set aside, and so is not damaged.
/// Both rename its folder before they touch its files.
bool was_removed(const Path& checkpoint);

/// Empty if its run.json is missing or damaged.
std::string trial_id_of(const Path& trial_dir);

/// Throws Refusal if it is not of that trial, unless the id is empty, and Damage if its folder is
/// named after another iteration than its own.
void check_belongs(const detail::StoredCheckpoint& checkpoint, const std::string& trial_id);

}  // namespace baton::inspect
