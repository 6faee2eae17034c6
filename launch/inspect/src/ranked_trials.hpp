#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "trial_report.hpp"

namespace baton::launch {

struct TrialEntry {
  Path folder{};
  std::optional<TrialReport> report{};
  std::string fault{};  ///< Why it has no report.
};

struct Ranking {
  std::string metric{};  ///< Empty if there is none to go by.
  Order order = Order::max;

  /// Less is better, and NaN is last.
  [[nodiscard]] std::pair<bool, double> key(double score) const;
};

struct RankedTrials {
  std::vector<TrialEntry> entries{};  ///< Best first, by the metric's latest value.
  Ranking ranking{};
};

/// Without `sort` and `order`, it goes by what the trials rank their checkpoints by. A trial that
/// cannot be read gets a line on standard error. Throws Refusal for a metric that none has.
RankedTrials rank_trials(const Target& experiment, const std::string& sort,
                         std::optional<Order> order);

/// Sorted.
std::vector<std::string> metric_names(const std::vector<TrialEntry>& entries);

/// Null unless it has a score.
const ListedCheckpoint* best_of(const TrialEntry& entry, const Ranking& ranking);
/// A tie goes to the trial that is listed first.
const ListedCheckpoint* best_of(const std::vector<TrialEntry>& entries, const Ranking& ranking);

/// The params that all trials have alike, and the names of the others.
std::pair<Metrics, std::set<std::string>> split_params(const std::vector<TrialEntry>& entries);

}  // namespace baton::launch
