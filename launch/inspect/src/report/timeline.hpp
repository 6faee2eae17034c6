#pragma once

#include <string>
#include <vector>

#include "reading/trial_summary.hpp"

namespace baton::inspect {

/// A bar for each attempt, and the time that went into each kind of work. Kept training and the
/// total are those of `baton status`. Empty if there is no attempt.
std::string attempts_timeline(const TrialSummary& trial);

/// The same, with a bar for each trial, all on one clock.
std::string trials_timeline(const std::vector<const TrialSummary*>& trials);

}  // namespace baton::inspect
