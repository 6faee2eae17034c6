#pragma once

#include <string>

#include "trial_report.hpp"

// Each returns HTML of bounded size, which is empty if there is nothing to list.
namespace baton::launch {

std::string attempts_table(const TrialReport& trial);
/// The best is marked, and is never left out.
std::string checkpoints_table(const TrialReport& trial);
std::string params_table(const Metrics& params);

}  // namespace baton::launch
