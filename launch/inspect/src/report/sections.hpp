#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "reading/ranked_trials.hpp"
#include "reading/trial_summary.hpp"
#include "report/history.hpp"

namespace baton::inspect {

/// As many as style.css has kinds of line.
inline constexpr std::size_t kMostTrialsDrawn = 24;

/// A legend, and a figure for each chosen metric with the numbers from which script.js draws it.
/// The curves are coarsened as far as the page's size needs.
std::string charts_html(std::vector<History>& histories, const ChartSelection& charts,
                        const Ranking& ranking);

/// The latest image of each key, embedded, with the trials' side by side. One that is missing, too
/// large, no PNG or outside its trial's folder gets a line that says so. Empty if there are none.
std::string gallery_html(const std::vector<History>& histories);

/// A bar for each attempt, and the time that went into each kind of work. Kept training and the
/// total are those of `baton status`. Empty if there is no attempt.
std::string attempts_timeline(const TrialSummary& trial);

/// The same, with a bar for each trial, all on one clock.
std::string trials_timeline(const std::vector<const TrialSummary*>& trials);

// Each returns HTML of bounded size, which is empty if there is nothing to list.

std::string attempts_table(const TrialSummary& trial);
/// The best is marked, and is never left out.
std::string checkpoints_table(const TrialSummary& trial);
std::string params_table(const Metrics& params);

// Whole HTML pages, of bounded size. `patterns` choose the metrics and images; with none, all
// match.

std::string trial_page(const TrialSummary& trial, const std::vector<std::string>& patterns);

std::string experiment_page(const Path& folder, const RankedTrials& trials,
                            const std::vector<std::string>& patterns);

}  // namespace baton::inspect
