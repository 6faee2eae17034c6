#include <fmt/core.h>

#include "submit/scheduler.hpp"

namespace baton::launch {
namespace {

constexpr const char* kSlurmSetUp = R"sh(
# In an array, one element's plain id also stands for the whole array.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
ask() { SLURM_TIME_FORMAT=%s squeue --noheader --states=all --jobs="$job" --Format="$1"; }

# Slurm rounds the time up to minutes, and it may have been changed while the job waited.
read -r end < <(ask EndTime)
if [[ $end =~ ^[0-9]+$ ]]; then limit=$((end - $(date +%s) + SECONDS)); fi
)sh";

constexpr const char* kSlurmRequeue = R"sh(
read -r state restarts preempted end reason < <(ask State,RestartCnt,PreemptTime,EndTime,Reason)
[[ $state ]] || leave 75 "not requeued, since squeue did not answer. Submit it again to go on."
((restarts <= ${SLURM_RESTART_COUNT:-0})) || leave 75 "Slurm has requeued the job"

# A job in its grace time is still RUNNING. One that Slurm has ended shows as COMPLETING, whether
# its owner cancelled it or a partition that preempts by cancelling at once.
was_evicted() {
  [[ $preempted == "$end" &&
    $(scontrol show partition "$SLURM_JOB_PARTITION") == *GraceTime=0*PreemptMode=CANCEL* ]]
}
if [[ $reason != TimeLimit ]] && ! was_evicted; then
  [[ $state == RUNNING && $signals != *TERM* ]] || leave 75 "cancelled, so not requeued"
fi
[[ $preempted =~ ^[1-9] ]] || require_progress

say "requeueing job $job"
scontrol requeue "$job" || leave 75 "Slurm did not requeue the job. Submit it again to go on."
exit 75
)sh";

ScriptParts slurm_parts(const Request& request) {
  std::vector<std::string> lines{"--job-name=" + request.name,
                                 fmt::format("--nodes={}", request.nodes),
                                 fmt::format("--ntasks={}", request.ranks)};
  if (request.ranks % request.nodes == 0) {
    lines.push_back(fmt::format("--ntasks-per-node={}", request.ranks / request.nodes));
  }
  lines.push_back("--time=" + request.time_as_clock());
  if (!request.partition.empty()) lines.push_back("--partition=" + request.partition);
  if (!request.account.empty()) lines.push_back("--account=" + request.account);
  if (request.cpus_per_rank > 0) {
    lines.push_back(fmt::format("--cpus-per-task={}", request.cpus_per_rank));
  }
  // Unlike --gpus-per-node, this works with every way of selecting nodes.
  if (request.gpus_per_node > 0)
    lines.push_back(fmt::format("--gres=gpu:{}", request.gpus_per_node));
  if (request.mebibytes_per_node > 0) {
    lines.push_back(fmt::format("--mem={}M", request.mebibytes_per_node));
  }
  if (const auto& array = request.array) {
    lines.push_back("--array=" + array->indices());
    if (array->most_at_once > 0) lines.back() += fmt::format("%{}", array->most_at_once);
  }
  lines.insert(lines.end(), {"--output=" + request.log(request.array ? "%A" : "%j", "%a"),
                             "--open-mode=append", "--requeue"});
  return {.directives = lines, .set_up = kSlurmSetUp, .requeue = kSlurmRequeue};
}

}  // namespace

Scheduler slurm() {
  return {.name = "slurm",
          .prefix = "#SBATCH",
          .telltale = "sbatch",
          .submit_command = {"sbatch", "--parsable"},
          .index_variable = "SLURM_ARRAY_TASK_ID",
          .parts = slurm_parts,
          .job_id = leading_digits};
}

}  // namespace baton::launch
