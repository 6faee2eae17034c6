#pragma once

// Trackers by name. These keep no state, so any thread may call them.

#include <baton/tracker.hpp>

#include <memory>
#include <string>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

using Trackers = std::vector<std::shared_ptr<Tracker>>;

bool is_built_in_tracker(const std::string& name);

/// For each name, the program's own tracker of that name, or else the built-in one with no options.
/// Throws Refusal for a name that is neither.
Trackers choose_trackers(const std::vector<std::string>& names, const Trackers& own);

/// Throws Refusal for a null tracker, a bad name, or one that two have.
void check_tracker_names(const Trackers& trackers);

/// The command that completes a built-in tracker, ready for a shell.
std::string sync_command(const Path& trial_dir, const Tracker& tracker);

}  // namespace baton::detail
