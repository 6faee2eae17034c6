#pragma once

#include <string>

#include "reading/trial_summary.hpp"

// Each returns HTML of bounded size, which is empty if there is nothing to list.
namespace baton::inspect {

std::string attempts_table(const TrialSummary& trial);
/// The best is marked, and is never left out.
std::string checkpoints_table(const TrialSummary& trial);
std::string params_table(const Metrics& params);

}  // namespace baton::inspect
