#pragma once

#include <string>
#include <vector>

#include "run/supervisor.hpp"

namespace baton::launch {

/// The flags of `baton submit`, as they were typed. Empty or 0 where one was not given.
struct SubmitOptions {
  std::string scheduler{};
  int nodes = 1;
  std::string time{};
  std::string partition{};
  std::string account{};
  int gpus_per_node = 0;
  int cpus_per_rank = 0;
  std::string memory_per_node{};
  std::string array{};
  std::string name{};
  std::string log_folder{};
  std::string parallel_environment{};
  std::vector<std::string> directives{};
  bool is_dry_run = false;
  RunOptions run{};
};

/// `baton submit`: queues the job and prints its id, or prints its script. Throws Refusal for what
/// can be seen to be wrong before it is queued, and Error if the scheduler does not take it.
void submit(const SubmitOptions& options, const std::vector<std::string>& program);

}  // namespace baton::launch
