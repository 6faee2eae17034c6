#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace baton::launch {

struct Answer {
  bool succeeded = false;
  std::vector<std::string> output{};  ///< The lines that are not empty.
  std::vector<std::string> errors{};
};

/// Runs a scheduler's client, whose path is `command[0]`, to its end. It has no time limit: a job
/// may still be queued after its client was killed. Throws Error if it cannot be started.
Answer call_client(const std::vector<std::string>& command, std::string_view input);

}  // namespace baton::launch
