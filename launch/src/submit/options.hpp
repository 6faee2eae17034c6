#pragma once

#include <string>
#include <vector>

#include "run/options.hpp"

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

}  // namespace baton::launch
