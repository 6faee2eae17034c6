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
    all.push_back({checkpoint.iteration, detail::score_in(checkpoint.metrics, metric)});
  }
  return all;
}

const ListedCheckpoint* CheckpointList::best(const std::string& metric, Order order) const {
  if (readable.empty()) return nullptr;
  const std::int64_t iteration = detail::rank_candidates(candidates(metric), order).front();
  return &*std::ranges::find(readable, iteration, &ListedCheckpoint::iteration);
}

CheckpointList list_checkpoints(const Path& trial_dir) {
  CheckpointList list;
  for (const auto& [iteration, folder] : detail::CheckpointStore{trial_dir}.list()) {
    try {
      const detail::StoredCheckpoint checkpoint{folder};
      check_folder_name(checkpoint);
      list.readable.push_back({folder, iteration, checkpoint.summary().metrics});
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
