#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "reading/trial_summary.hpp"

namespace baton::inspect {

struct TrialEntry {
  Path folder{};
  std::optional<TrialSummary> summary{};
  std::string error{};  ///< Why it could not be read, if it has no summary.
};

struct Ranking {
  std::string metric{};          ///< Empty if there is none to go by.
  std::optional<Order> order{};  ///< Known in an experiment's ranking.

  /// A sort key: the best score is least, and NaN is last.
  [[nodiscard]] std::pair<bool, double> key(double score) const;
};

struct RankedTrials {
  std::vector<TrialEntry> entries{};  ///< Best first, by the metric's latest value.
  Ranking ranking{};
};

/// A line for each trial that cannot be read, or has a checkpoint that cannot, and may be the best.
std::vector<std::string> reading_problems(const std::vector<TrialEntry>& entries);

/// Without `sort` and `order`, it goes by what the trials rank their checkpoints by. It prints the
/// `reading_problems` on standard error. Throws Refusal for a metric that none has.
RankedTrials rank_trials(const Target& experiment, const std::string& sort,
                         std::optional<Order> order);
/// For a single trial: throws Refusal if either option was given.
void refuse_ranking_options(const Path& trial_dir, const std::string& sort,
                            std::optional<Order> order);

/// "highest eval/accuracy".
std::string ranking_text(const std::string& metric, std::optional<Order> order);

/// The columns that a table of trials begins with: its name, its status, how far it has come, and
/// its parent if any trial has one.
class LeadingColumns {
 public:
  explicit LeadingColumns(const std::vector<TrialEntry>& entries);

  [[nodiscard]] std::string axis() const { return has_steps_ ? "step" : "iteration"; }
  [[nodiscard]] Row headings() const;
  [[nodiscard]] Row of(const TrialEntry& entry) const;

 private:
  bool has_steps_ = false;
  bool has_parents_ = false;
};

/// Those of all the trials, sorted.
std::vector<std::string> metric_names(const std::vector<TrialEntry>& entries);

/// The trial's best checkpoint. Null if none has a number for the metric.
const ListedCheckpoint* best_of(const TrialEntry& entry, const Ranking& ranking);
/// The best of all trials. A tie goes to the trial that is listed first.
const ListedCheckpoint* best_of(const std::vector<TrialEntry>& entries, const Ranking& ranking);

/// The params that all trials have alike, and the names of the others.
std::pair<Metrics, std::set<std::string>> split_params(const std::vector<TrialEntry>& entries);

}  // namespace baton::inspect
