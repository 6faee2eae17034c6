#pragma once

#include <string>
#include <vector>

#include "ranked_trials.hpp"

// Whole HTML pages, of bounded size. `patterns` choose the metrics and images; with none, all
// match.
namespace baton::launch {

std::string trial_page(const TrialReport& trial, const std::vector<std::string>& patterns);

std::string experiment_page(const Path& folder, const RankedTrials& trials,
                            const std::vector<std::string>& patterns);

}  // namespace baton::launch
