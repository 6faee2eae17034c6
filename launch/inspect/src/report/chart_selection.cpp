#include "report/chart_selection.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace baton::inspect {

std::string_view group_of(std::string_view key) {
  const std::size_t slash = key.find('/');
  if (slash != std::string_view::npos) return key.substr(0, slash);
  return key.starts_with("train_") || key.starts_with("eval_") ? key.substr(0, key.find('_')) : "";
}

ChartSelection::ChartSelection(std::vector<std::string> patterns, const std::string& ranking_metric,
                               const std::vector<const TrialSummary*>& trials)
    : patterns_(std::move(patterns)) {
  std::map<std::string_view, std::set<std::string_view>> groups;
  for (const TrialSummary* trial : trials) {
    for (const auto& [key, latest] : trial->metrics) {
      if (std::holds_alternative<std::string>(latest.value) || !matches(key)) continue;
      if (key == ranking_metric) index_of(key);
      groups[group_of(key)].insert(key);
    }
  }
  // Within a turn, keys with fewer parts go first: "train/loss" before "layer7/grad/norm".
  std::set<std::tuple<std::size_t, std::ptrdiff_t, std::string_view>> turns;
  for (const auto& [group, keys] : groups) {
    std::multimap<std::ptrdiff_t, std::string_view> by_depth;
    for (const std::string_view key : keys) by_depth.emplace(std::ranges::count(key, '/'), key);
    std::size_t turn = 0;
    for (const auto& [depth, key] : by_depth) turns.emplace(turn++, depth, key);
  }
  for (const auto& [turn, depth, key] : turns) index_of(key);
}

std::optional<std::size_t> ChartSelection::index_of(std::string_view key) {
  if (const auto known = indices_.find(key); known != indices_.end()) return known->second;
  std::string name{key};
  std::optional<std::size_t> place;
  if (matches(name)) {
    if (keys_.size() < kMostCharts) {
      place = keys_.size();
      keys_.push_back(name);
    } else if (has_counted_all()) {
      ++left_out_;
    }
  }
  if (place || has_counted_all()) indices_.emplace(std::move(name), place);
  return place;
}

bool ChartSelection::matches(const std::string& key) const {
  return patterns_.empty() || std::ranges::any_of(patterns_, [&](const std::string& pattern) {
           return pattern == key || ::fnmatch(pattern.c_str(), key.c_str(), 0) == 0;
         });
}

}  // namespace baton::inspect
