#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/subprocess.hpp"
#include "core/terminal.hpp"
#include "submit/scheduler.hpp"

namespace baton::launch {
namespace {

constexpr const char* kSpreadRanks = R"sh(
# There are more slots than ranks, which would otherwise crowd the first hosts.
export OMPI_MCA_rmaps_base_mapping_policy=${OMPI_MCA_rmaps_base_mapping_policy:-node}
export PRTE_MCA_rmaps_default_mapping_policy=${PRTE_MCA_rmaps_default_mapping_policy:-node}
)sh";

constexpr const char* kGridEngineRequeue = R"sh(
# SIGUSR2 warns of SIGKILL: qdel, or a rescheduling by Grid Engine itself. SIGUSR1 warns of a
# suspension, which is how it preempts.
[[ $signals != *USR2* && $signals != *TERM* ]] || leave 75 "ended by Grid Engine, so not requeued"
require_progress
leave 99 "requeueing job $JOB_ID"
)sh";

/// Whether the site counts the resource `gpu` for each slot, as most do, or for a job or a host.
bool is_gpu_per_slot() {
  std::istringstream table{
      detail::output_of({"qconf", "-sc"}, std::chrono::seconds{30}).value_or("")};
  for (std::string line; std::getline(table, line);) {
    std::string name;
    std::string shortcut;
    std::string skipped;
    std::string consumable;
    std::istringstream{line} >> name >> shortcut >> skipped >> skipped >> skipped >> consumable;
    if (name == "gpu" || shortcut == "gpu") return consumable == "YES";
  }
  return true;
}

/// A share may be a fraction. It is rounded down, or a node's slots would ask for more than it has.
double gpus_to_ask(const Request& request, std::int64_t slots) {
  if (!is_gpu_per_slot()) return request.gpus_per_node;
  const std::int64_t most_per_node = (slots + request.nodes - 1) / request.nodes;
  return std::floor(1e6 * request.gpus_per_node / static_cast<double>(most_per_node)) / 1e6;
}

ScriptParts grid_engine_parts(const Request& request) {
  const std::int64_t slots = std::int64_t{request.ranks} * std::max(request.cpus_per_rank, 1);
  const std::string environment =
      request.parallel_environment.empty() ? "mpi" : request.parallel_environment;
  std::vector<std::string> lines{"-N " + request.name, fmt::format("-pe {} {}", environment, slots),
                                 "-l h_rt=" + request.time_as_clock()};
  if (!request.partition.empty()) lines.push_back("-q " + request.partition);
  if (!request.account.empty()) lines.push_back("-A " + request.account);
  if (request.gpus_per_node > 0) {
    lines.push_back(fmt::format("-l gpu={:.12g}", gpus_to_ask(request, slots)));
  }
  if (request.mebibytes_per_node > 0) {  // It counts for each slot.
    const std::int64_t slots_per_node = slots / request.nodes;
    lines.push_back(fmt::format(
        "-l mem_free={}M", (request.mebibytes_per_node + slots_per_node - 1) / slots_per_node));
  }
  if (const auto& array = request.array) {
    array->require_one_range("Grid Engine");
    array->require_no_zero("Grid Engine");
    lines.push_back("-t " + array->indices());
    if (array->most_at_once > 0) lines.push_back(fmt::format("-tc {}", array->most_at_once));
  }
  lines.insert(lines.end(), {"-o " + request.log("$JOB_ID", "$TASK_ID"), "-j y", "-cwd", "-notify",
                             "-r y", "-S /bin/bash", "-V"});
  if (request.nodes > 1 && request.parallel_environment.empty()) {
    detail::say(
        detail::Style::warning,
        "Grid Engine cannot be asked for a number of nodes: the parallel environment \"mpi\" "
        "decides. --parallel-environment names another.");
  }
  return {.directives = lines,
          .set_up = request.cpus_per_rank > 1 ? kSpreadRanks : "",
          .requeue = kGridEngineRequeue};
}

}  // namespace

Scheduler grid_engine() {
  return {.name = "sge",
          .prefix = "#$",
          .telltale = "qconf",
          .submit_command = {"qsub", "-terse"},
          .index_variable = "SGE_TASK_ID",
          .parts = grid_engine_parts,
          .job_id = leading_digits};
}

}  // namespace baton::launch
