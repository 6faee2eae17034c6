#pragma once

#include <string>
#include <vector>

#include "core/process.hpp"

namespace baton::launch {

/// Turns each NAME=SECRET among the values of --env into NAME, and returns those variables.
detail::Variables take_secrets(std::vector<std::string>& variables);

/// This process's command line, for kCommandVariable. From then on `redact_known` also hides the
/// secrets that are in it. A job of `baton submit` has that command's in its place.
std::string recorded_command();

}  // namespace baton::launch
