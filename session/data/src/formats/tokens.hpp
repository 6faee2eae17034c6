#pragma once

#include <baton/dataset.hpp>

#include <vector>

#include "core/file_system.hpp"
#include "data/table.hpp"

namespace baton::detail {

/// As `Dataset::tokens`. Throws Error, naming the file or the option, and the cause.
TablePtr open_tokens(const std::vector<Path>& patterns, const TokenOptions& options);

}  // namespace baton::detail
