#pragma once

#include "inspect/commands.hpp"
#include "reading/target.hpp"

namespace baton::inspect {

/// A trial that cannot be read gets a row that says so, and a line on standard error.
void show_experiment(const Target& experiment, const StatusOptions& options);

}  // namespace baton::inspect
