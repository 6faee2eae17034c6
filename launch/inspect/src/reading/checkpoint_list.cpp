#include "reading/checkpoint_list.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/storage/store.hpp"
#include "trial/trial_view.hpp"

namespace baton::inspect {

std::vector<detail::Candidate> CheckpointList::candidates(const std::string& metric) const {
  std::vector<detail::Candidate> all;
  all.reserve(readable.size());
  for (const ListedCheckpoint& checkpoint : readable) {
    all.push_back(detail::candidate_for(checkpoint, metric));
  }
  return all;
}

const ListedCheckpoint* CheckpointList::best(const std::string& metric,
                                             std::optional<Order> order) const {
  const auto ranked = detail::best_first({.metric = metric, .order = order}, candidates(metric));
  if (ranked.empty()) return nullptr;
  return &*std::ranges::find(readable, ranked.front(), &ListedCheckpoint::iteration);
}

CheckpointList list_checkpoints(const Path& trial_dir) {
  CheckpointList list;
  for (const auto& [iteration, folder] : detail::CheckpointStore{trial_dir}.list()) {
    try {
      const detail::StoredCheckpoint checkpoint{folder};
      check_folder_name(checkpoint);
      list.readable.push_back({checkpoint.summary(), folder});
    } catch (const Error& error) {
      if (!was_removed(folder)) list.unreadable.push_back({folder, error.what()});
    }
  }
  return list;
}

std::optional<detail::Summary> summary_if_readable(const Path& folder) {
  try {
    return detail::StoredCheckpoint{folder}.summary();
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool was_removed(const Path& checkpoint) {
  const detail::FileStatus status = detail::file_system().status(checkpoint);
  return status.type == detail::FileType::missing && !status.is_symlink;
}

void check_folder_name(const detail::StoredCheckpoint& checkpoint) {
  const std::int64_t iteration = checkpoint.summary().iteration;
  const auto named = detail::iteration_named(checkpoint.folder().filename().string());
  if (named && named != iteration) {
    throw detail::Damage(checkpoint.folder(), fmt::format("holds iteration {}", iteration));
  }
}

}  // namespace baton::inspect
