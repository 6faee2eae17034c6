#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "run/supervisor.hpp"
#include "submit/request.hpp"

namespace baton::launch {

/// One scheduler's parts of a job script. All but the directives are bash.
struct ScriptParts {
  std::vector<std::string> directives{};
  /// Runs first, in the job's folder. It may change `limit`, the seconds that the job has.
  std::string set_up{};
  std::vector<std::string> run_flags{};  ///< For `baton run`.
  /// Runs after a stop. It requeues the job unless that was cancelled, or has been requeued. It may
  /// read `signals`, the names of those that came, and must call `require_progress`.
  std::string requeue{};
};

struct Scheduler {
  std::string_view name;
  std::string_view prefix;                  ///< Of a directive.
  std::string_view telltale;                ///< A program that shows the scheduler to be there.
  std::vector<std::string> submit_command;  ///< It reads the script from standard input.
  std::string_view index_variable;          ///< Has the index in an array.

  /// Throws Refusal for a request that it cannot express.
  ScriptParts (*parts)(const Request&);
  /// From a line that the submit command printed. Empty if it has none.
  std::string_view (*job_id)(std::string_view line);
  /// Keeps variables from overriding the directives: it unsets some, and returns more words for the
  /// submit command. Null where the directives win anyway.
  std::vector<std::string> (*enforce)(const Request&) = nullptr;

  /// An empty name means the one that is on the PATH. Throws Refusal if there is no such scheduler.
  static Scheduler find(const std::string& name);
};

Scheduler slurm();
Scheduler pbs();
Scheduler lsf();
Scheduler grid_engine();

std::string_view leading_digits(std::string_view text);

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
