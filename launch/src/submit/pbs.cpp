// OpenPBS and PBS Professional. Torque has other directives.

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "submit/scheduler.hpp"

namespace baton::launch {
namespace {

constexpr const char* kPbsSetUp = R"sh(
# PBS starts a login shell, which sets its own PATH.
PATH=${{PBS_O_PATH:-$PATH}}

# Each stop makes a new job, and all of them append to the log of the first.
first=${{BATON_FIRST_JOB:-${{PBS_JOBID%%[!0-9]*}}}}
unset BATON_FIRST_JOB
exec >>"{}" 2>&1
)sh";

constexpr const char* kPbsRequeue = R"sh(
# SIGTERM means qdel, or a preemption after which PBS itself requeues the job.
[[ $signals != *TERM* ]] || leave 75 "ended by PBS, so not submitted again"
require_progress

# Only an operator may requeue a job, so this one submits its own script.
again=(-v "BATON_FIRST_JOB=$first")
if [[ $PBS_ARRAY_INDEX ]]; then again+=(-J "$PBS_ARRAY_INDEX-$((PBS_ARRAY_INDEX + 1)):2"); fi
next=$(qsub "${again[@]}" "$0") || leave 75 "qsub refused the next job. Submit it again to go on."
leave 75 "goes on as job $next"
)sh";

std::string chunks(const Request& request, int count, int ranks) {
  std::string text = fmt::format("{}:ncpus={}:mpiprocs={}", count,
                                 std::int64_t{ranks} * std::max(request.cpus_per_rank, 1), ranks);
  // PBS would otherwise give each rank as many threads as its whole chunk has CPUs.
  text += fmt::format(":ompthreads={}", std::max(request.cpus_per_rank, 1));
  if (request.gpus_per_node > 0) text += fmt::format(":ngpus={}", request.gpus_per_node);
  if (request.mebibytes_per_node > 0) text += fmt::format(":mem={}mb", request.mebibytes_per_node);
  return text;
}

std::string selection(const Request& request) {
  const int each = request.ranks / request.nodes;
  const int fuller = request.ranks % request.nodes;
  return (fuller > 0 ? chunks(request, fuller, each + 1) + "+" : "") +
         chunks(request, request.nodes - fuller, each);
}

ScriptParts pbs_parts(const Request& request) {
  std::vector<std::string> lines{"-N " + request.name, "-l select=" + selection(request),
                                 "-l place=scatter", "-l walltime=" + request.time_as_clock()};
  if (!request.partition.empty()) lines.push_back("-q " + request.partition);
  if (!request.account.empty()) lines.push_back("-A " + request.account);
  if (const auto& array = request.array) {
    array->require_one_range("PBS");
    // A range must have two ends, so a lone index gets a step that passes over the second.
    const IndexRange& range = array->ranges[0];
    lines.push_back(range.first == range.last
                        ? fmt::format("-J {}-{}:2", range.first, range.first + 1)
                        : "-J " + array->indices());
    if (array->most_at_once > 0) {
      lines.push_back(fmt::format("-W max_run_subjobs={}", array->most_at_once));
    }
  }
  if (!request.log_folder.empty()) lines.push_back("-o " + request.log_folder);
  lines.insert(lines.end(), {"-j oe", "-r y", "-S /bin/bash", "-V"});
  return {.directives = lines,
          .set_up = fmt::format(kPbsSetUp, request.log("${first}", "$PBS_ARRAY_INDEX")),
          // An mpirun that was built without PBS's library does not look for this.
          .run_flags = {R"(--hostfile="$PBS_NODEFILE")"},
          .requeue = kPbsRequeue};
}

std::vector<std::string> enforce_on_pbs(const Request& /*request*/) {
  ::unsetenv("PBS_DPREFIX");  // With another prefix, qsub would see no directive.
  return {};
}

}  // namespace

Scheduler pbs() {
  return {.name = "pbs",
          .prefix = "#PBS",
          .telltale = "qsub",
          .submit_command = {"qsub"},
          .index_variable = "PBS_ARRAY_INDEX",
          .parts = pbs_parts,
          .job_id = [](std::string_view line) { return leading_digits(line).empty() ? "" : line; },
          .enforce = enforce_on_pbs};
}

}  // namespace baton::launch
