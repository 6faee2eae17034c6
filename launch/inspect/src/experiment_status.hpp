#pragma once

#include "inspect/commands.hpp"
#include "target.hpp"

namespace baton::launch {

/// A trial that cannot be read gets a row that says so, and a line on standard error.
void show_experiment(const Target& experiment, const StatusOptions& options);

/// "highest eval/accuracy".
std::string ranking_text(const std::string& metric, Order order);

}  // namespace baton::launch
