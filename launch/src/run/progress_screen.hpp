#pragma once

#include <string_view>

#include "run/launcher.hpp"
#include "run/supervisor.hpp"

namespace baton::launch {

/// Tells rank 0 whether its output reaches a terminal, which it cannot see through a launcher.
/// Returns what must precede text on standard error, to take rank 0's progress bar out of its way.
std::string_view share_terminal(const RunOptions& options, Variables& for_ranks);

}  // namespace baton::launch
