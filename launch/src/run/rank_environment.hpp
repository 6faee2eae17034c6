#pragma once

#include "run/launcher.hpp"
#include "run/options.hpp"

namespace baton::launch {

/// The variables that ranks need on every host: the settings, with flags over variables; search
/// paths; and those that the user named. Throws Refusal for a bad setting, so that it is found
/// before a job is launched or queued.
Variables rank_environment(const RunOptions& options);

}  // namespace baton::launch
