#include "enclosing_job.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <sstream>
#include <string_view>

#include "core/process.hpp"

namespace baton::launch {
namespace {

using Prefixes = std::initializer_list<std::string_view>;

/// Settings of the site or the user, which no job or step has made.
constexpr std::array kSettings{"SLURM_CONF", "SLURM_CLUSTERS",    "SLURM_JWT", "SLURM_TIME_FORMAT",
                               "SLURM_HINT", "SLURM_PMIX_DIRECT", "PMIX_MCA_", "PMIX_INSTALL_"};

void unset_all(Prefixes prefixes, const std::vector<std::string>& kept = {}) {
  for (const auto& variable : detail::all_environment()) {
    const std::string& name = variable.first;
    const auto starts = [&name](std::string_view prefix) { return name.starts_with(prefix); };
    if (std::ranges::any_of(prefixes, starts) && std::ranges::none_of(kSettings, starts) &&
        std::ranges::count(kept, name) == 0) {
      ::unsetenv(name.c_str());
    }
  }
}

std::int64_t leading_number(std::string_view text) {
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// Slurm lists them by node, as in `4(x2),2`.
std::int64_t cpus_of_job() {
  std::int64_t total = 0;
  std::istringstream list{detail::environment("SLURM_JOB_CPUS_PER_NODE").value_or("")};
  for (std::string entry; std::getline(list, entry, ',');) {
    const std::size_t times = entry.find('x');
    total += leading_number(entry) *
             (times == std::string::npos ? 1 : leading_number(entry.substr(times + 1)));
  }
  return total;
}

}  // namespace

void leave_enclosing_step(int ranks) {
  if (!detail::environment("SLURM_STEP_ID")) return;
  unset_all({"SLURM_STEP", "SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_DISTRIBUTION", "SLURM_PTY_",
             "SLURM_LABELIO", "SLURM_EXCLUSIVE", "SLURM_PMIX", "PMI_", "PMIX_"});
  // Or srun waits for ever for the CPUs that the step holds. Unlike the flag, the variable also
  // reaches the srun by which an mpirun starts its daemons.
  ::setenv("SLURM_OVERLAP", "1", 1);

  // A shell is mostly one task with all the CPUs and GPUs, which its ranks must share.
  if (ranks <= leading_number(detail::environment("SLURM_NTASKS").value_or(""))) return;
  unset_all({"SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_GPUS_PER_TASK",
             "SLURM_TRES_PER_TASK", "SLURM_NTASKS_PER_"});
  if (ranks > cpus_of_job()) ::setenv("SLURM_OVERCOMMIT", "1", 1);
}

void forget_enclosing_job(const std::vector<std::string>& kept) {
  // The new job would take the enclosing array for its own, and might requeue that.
  unset_all({"SLURM_ARRAY_", "SLURM_RESTART_COUNT", "PBS_ARRAY_INDEX"});
  if (!detail::environment("SLURM_JOB_ID")) return;
  std::vector<std::string> users = kept;
  if (!detail::environment("SLURM_STEP_ID")) users.emplace_back("SLURM_MPI_TYPE");
  unset_all({"SLURM_", "SLURMD_", "SRUN_", "PMI_", "PMIX_"}, users);
}

}  // namespace baton::launch
