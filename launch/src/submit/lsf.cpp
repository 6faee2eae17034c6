// IBM Spectrum LSF 10.1.

#include <fmt/core.h>

#include "submit/scheduler.hpp"

namespace baton::launch {
namespace {

constexpr const char* kLsfSetUp = R"sh(
# LSF does not keep the output of a job that it requeues.
exec >>"{}" 2>&1

# Unless the site sets ABS_RUNLIMIT, a faster host gets less time than was asked for. LSF gives what
# is left in whole minutes, as in "1:59 L".
job=$LSB_JOBID
if ((LSB_JOBINDEX > 0)); then job+="[$LSB_JOBINDEX]"; fi
if [[ $(timeout 30 bjobs -noheader -o time_left "$job" 2>&1) =~ ^\ *([0-9]+):([0-9]+)\ L ]]; then
  left=$(((10#${{BASH_REMATCH[1]}} * 60 + 10#${{BASH_REMATCH[2]}}) * 60 + SECONDS))
  if ((left + 120 < limit)); then limit=$left; fi
fi
)sh";

constexpr const char* kLsfRequeue = R"sh(
# bkill sends SIGINT and then SIGTERM.
[[ $signals != *INT* && $signals != *TERM* ]] || leave 75 "ended by LSF, so not requeued"
require_progress
leave 99 "requeueing job $LSB_JOBID"
)sh";

std::string resources(const Request& request) {
  std::string text =
      fmt::format("span[ptile={}]", (request.ranks + request.nodes - 1) / request.nodes);
  if (request.cpus_per_rank > 0) text += fmt::format(" affinity[core({})]", request.cpus_per_rank);
  if (request.mebibytes_per_node > 0) {
    text += fmt::format(" rusage[mem={}MB/host]", request.mebibytes_per_node);
  }
  return text;
}

ScriptParts lsf_parts(const Request& request) {
  std::string name = request.name;
  if (const auto& array = request.array) {
    array->require_no_zero("LSF");
    name += fmt::format("[{}]", array->indices());
    if (array->most_at_once > 0) name += fmt::format("%{}", array->most_at_once);
  }
  const auto minutes = std::chrono::ceil<std::chrono::minutes>(request.time).count();
  std::vector<std::string> lines{fmt::format(R"(-J "{}")", name),
                                 fmt::format("-n {}", request.ranks),
                                 fmt::format(R"(-R "{}")", resources(request)),
                                 fmt::format("-W {}:{:02}", minutes / 60, minutes % 60)};
  if (!request.partition.empty()) lines.push_back("-q " + request.partition);
  if (!request.account.empty()) lines.push_back("-P " + request.account);
  if (request.gpus_per_node > 0) {
    lines.push_back(fmt::format(R"(-gpu "num={}")", request.gpus_per_node));
  }
  lines.insert(lines.end(), {"-o " + request.log("%J", "%I"), "-r", "-Q 99"});
  return {.directives = lines,
          .set_up = fmt::format(kLsfSetUp, request.log("${LSB_JOBID}", "$LSB_JOBINDEX")),
          // An mpirun that was built without LSF's library does not look for this.
          .run_flags = {R"(--hostfile="$LSB_DJOB_HOSTFILE")"},
          .requeue = kLsfRequeue};
}

std::string_view job_id(std::string_view line) {
  constexpr std::string_view kLead = "Job <";
  return line.starts_with(kLead) ? leading_digits(line.substr(kLead.size())) : "";
}

}  // namespace

Scheduler lsf() {
  return {.name = "lsf",
          .prefix = "#BSUB",
          .telltale = "bsub",
          .submit_command = {"bsub"},
          .index_variable = "LSB_JOBINDEX",
          .parts = lsf_parts,
          .job_id = job_id};
}

}  // namespace baton::launch
