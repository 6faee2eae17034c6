#pragma once

// How a client of a network file system is made to forget what it knows of a name. There is no
// system call for that. These change nothing, never throw, and are for any thread.

#include <chrono>

#include "core/file_system.hpp"

namespace baton::detail {

/// NFS trusts a folder's names for a minute at most, by default.
inline constexpr std::chrono::seconds kNameCacheLife{65};

/// Returns whether the name exists. If its folder lists it, this waits until it can be looked up.
bool refresh_name(const Path& path);
void refresh_names_in(const Path& directory);

}  // namespace baton::detail
