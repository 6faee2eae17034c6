#include "report/branches.hpp"

#include <algorithm>
#include <utility>

#include "core/address.hpp"

namespace baton::inspect {
namespace {

constexpr std::ptrdiff_t kMostAncestors = 8;

/// Where it was, and where it would be if the storage has been moved or the path was relative.
std::vector<Path> places_of(const detail::Parent& parent, const Path& branch) {
  const Path folder = parent.folder();
  if (folder.empty()) return {};
  const Path experiment = branch.parent_path();
  std::vector<Path> places{experiment.parent_path() / folder.parent_path().filename() /
                           folder.filename()};
  if (folder.is_absolute() || detail::is_address(folder)) places.insert(places.begin(), folder);
  return places;
}

/// Nothing unless the folder is the parent's, and still has the report.
std::optional<History::Fork> fork_in(const Path& folder, const detail::Parent& parent) {
  if (!parent.id.empty() && trial_id_of(folder) != parent.id) return std::nullopt;
  const auto line = StepFinder{folder}.line(parent.iteration, parent.attempt);
  if (!line) return std::nullopt;
  return History::Fork{.iteration = line->iteration, .step = line->step};
}

/// Throws Error if it cannot be read.
std::optional<History::Fork> link_to(const Path& folder, const detail::Parent& parent,
                                     std::vector<History>& histories) {
  auto fork = fork_in(folder, parent);
  if (!fork) return std::nullopt;
  const auto known = std::ranges::find_if(
      histories, [&](const History& one) { return one.trial->view.folder == folder; });
  fork->parent = static_cast<std::size_t>(known - histories.begin());
  if (known == histories.end()) {
    if (std::ranges::count_if(histories, [](const History& one) {
          return one.ancestor != nullptr;
        }) == kMostAncestors)
      return std::nullopt;
    auto ancestor = std::make_shared<TrialSummary>(summarize_trial(folder));
    ancestor->iteration = fork->iteration;
    histories.push_back({.trial = ancestor.get(), .ancestor = ancestor});
  } else if (known->ancestor) {
    known->ancestor->iteration = std::max(known->ancestor->iteration, fork->iteration);
  }
  return fork;
}

std::optional<History::Fork> find_fork(const TrialSummary& branch,
                                       std::vector<History>& histories) {
  const auto& parent = branch.view.record.parent;
  if (!parent) return std::nullopt;
  std::vector<Path> places = places_of(*parent, branch.view.folder);
  for (const History& one : histories) {
    if (!parent->id.empty() && one.trial->view.record.id == parent->id)
      places.insert(places.begin(), one.trial->view.folder);
  }
  std::erase(places, branch.view.folder);
  for (const Path& place : places) {
    try {
      if (const auto fork = link_to(place, *parent, histories)) return fork;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace

void link_branches(std::vector<History>& histories) {
  // NOLINTNEXTLINE(modernize-loop-convert): it grows meanwhile.
  for (std::size_t i = 0; i < histories.size(); ++i) {
    const auto fork = find_fork(*histories[i].trial, histories);
    histories[i].fork = fork;
  }
}

}  // namespace baton::inspect
