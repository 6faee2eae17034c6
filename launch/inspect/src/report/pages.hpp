#pragma once

#include <string>
#include <vector>

#include "reading/ranked_trials.hpp"

// Whole HTML pages, of bounded size. `patterns` choose the metrics and images; with none, all
// match.
namespace baton::inspect {

std::string trial_page(const TrialSummary& trial, const std::vector<std::string>& patterns);

std::string experiment_page(const Path& folder, const RankedTrials& trials,
                            const std::vector<std::string>& patterns);

}  // namespace baton::inspect
