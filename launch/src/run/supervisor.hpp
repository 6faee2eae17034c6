#pragma once

#include <string>
#include <vector>

#include "run/options.hpp"

namespace baton::launch {

/// `baton run`: launches the program until it ends or a restart is pointless, and returns the exit
/// code. Throws Refusal for bad options. It takes over the process's signals and children.
int supervise(const RunOptions& options, const std::vector<std::string>& program);

}  // namespace baton::launch
