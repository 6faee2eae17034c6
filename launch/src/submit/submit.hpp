#pragma once

#include <string>
#include <vector>

#include "submit/options.hpp"

namespace baton::launch {

/// `baton submit`: queues the job and prints its id, or prints its script. Throws Refusal for what
/// can be seen to be wrong before it is queued, and Error if the scheduler does not take it.
void submit(const SubmitOptions& options, const std::vector<std::string>& program);

}  // namespace baton::launch
