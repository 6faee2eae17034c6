#include "reading/checkpoint_list.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/storage/store.hpp"
#include "trial/scores.hpp"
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
  const std::string id = trial_id_of(trial_dir);
  for (const auto& [iteration, folder] : detail::CheckpointStore{trial_dir}.list()) {
    try {
      const detail::StoredCheckpoint checkpoint{folder};
      check_belongs(checkpoint, id);
      list.readable.push_back({checkpoint.summary(), folder});
    } catch (const Error& error) {
      if (!was_removed(folder)) list.unreadable.push_back({folder, error.what()});
    }
  }
  list.scores = detail::read_scores(trial_dir);
  for (ListedCheckpoint& checkpoint : list.readable) add_scores(list.scores, checkpoint);
  return list;
}

void add_scores(const std::vector<detail::JournalLine>& scores, detail::Summary& checkpoint) {
  const auto own =
      std::ranges::lower_bound(scores, checkpoint.iteration, {}, &detail::JournalLine::iteration);
  if (own == scores.end() || own->iteration != checkpoint.iteration ||
      own->attempt != checkpoint.attempt)
    return;
  for (const auto& [key, value] : own->metrics) checkpoint.metrics.set(key, value);
}

std::optional<detail::Summary> summary_if_readable(const Path& folder) {
  try {
    return detail::StoredCheckpoint{folder}.summary();
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool was_removed(const Path& checkpoint) {
  detail::file_system().refresh(checkpoint);
  const detail::FileStatus status = detail::file_system().status(checkpoint);
  return status.type == detail::FileType::missing && !status.is_symlink;
}

std::string trial_id_of(const Path& trial_dir) {
  return detail::read_run_record(trial_dir).value_or(detail::RunRecord{}).id;
}

void check_belongs(const detail::StoredCheckpoint& checkpoint, const std::string& trial_id) {
  if (const auto problem = detail::foreign_problem(checkpoint, trial_id)) throw Refusal(*problem);
  const std::int64_t iteration = checkpoint.summary().iteration;
  const auto named = detail::iteration_named(checkpoint.folder().filename().string());
  if (named && named != iteration) {
    throw detail::Damage(checkpoint.folder(), fmt::format("holds iteration {}", iteration));
  }
}

}  // namespace baton::inspect
