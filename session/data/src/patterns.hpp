#pragma once

#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

/// Replaces each pattern by the files that match it, in the order of their paths' bytes. A name
/// that exists is never a pattern. Throws Error unless the result is one or more regular files.
std::vector<Path> find_files(const std::vector<Path>& patterns);

}  // namespace baton::detail
