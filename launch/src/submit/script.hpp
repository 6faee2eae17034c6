#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "run/options.hpp"
#include "submit/request.hpp"
#include "submit/scheduler.hpp"

namespace baton::launch {

/// What each job of a run starts. Unlike a Request's, this text may be anything.
struct Work {
  std::filesystem::path folder{};
  std::filesystem::path baton{};
  RunOptions options{};
  std::string trial{};  ///< From any setting. In an array, each index is added to it.
  std::vector<std::string> program{};
};

/// A bash script that runs `baton run`, and requeues itself until the run has ended.
std::string job_script(const Scheduler& scheduler, const Request& request, const Work& work);

}  // namespace baton::launch
