#include <fmt/core.h>

#include <cstdlib>
#include <utility>

#include "submit/scheduler.hpp"

namespace baton::launch {
namespace {

constexpr const char* kSlurmSetUp = R"sh(
# In an array, one element's plain id also stands for the whole array.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# SQUEUE_PARTITION and its like would hide the job.
ask() (
  unset "${!SQUEUE_@}"
  SLURM_TIME_FORMAT=%s squeue --noheader --states=all --jobs="$job" --Format="$1"
)

# Slurm rounds the time up to minutes, and it may have been changed while the job waited.
for pause in 0 1 2; do sleep "$pause" && read -r end < <(ask EndTime) && break; done
if [[ $end =~ ^[0-9]+$ ]]; then limit=$((end - $(date +%s) + SECONDS)); fi
)sh";

constexpr const char* kSlurmRequeue = R"sh(
# Returns only if a call has failed.
requeue() {
  read -r state restarts preempted end reason < <(ask State,RestartCnt,PreemptTime,EndTime,Reason)
  [[ $state ]] || return
  ((restarts <= ${SLURM_RESTART_COUNT:-0})) || leave 75 "Slurm has requeued the job"

  # A job in its grace time is still RUNNING. One that Slurm has ended shows as COMPLETING, whether
  # its owner cancelled it or a partition that preempts by cancelling at once.
  partition=
  if [[ $preempted == "$end" ]]; then
    partition=$(scontrol show partition "$SLURM_JOB_PARTITION") || return
  fi
  if [[ $reason != TimeLimit && $partition != *GraceTime=0*PreemptMode=CANCEL* ]]; then
    [[ $state == RUNNING && $signals != *TERM* ]] || leave 75 "cancelled, so not requeued"
  fi
  [[ $preempted =~ ^[1-9] ]] || require_progress

  say "requeueing job $job"
  answer=$(scontrol requeue "$job" 2>&1) && exit 75
  [[ $answer != *disabled* ]] || leave 75 "$answer. Submit it again to go on."
  say "$answer"
}

# A busy controller fails calls. The job may be cancelled meanwhile, so each try asks anew.
for pause in 0 1 2 4 8 15 30 30 30 60 60 60; do
  sleep "$pause"
  requeue
done
leave 75 "not requeued, since Slurm did not answer. Submit it again to go on."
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
  if (request.outlives_nodes) lines.emplace_back("--no-kill");
  if (const auto& array = request.array) {
    lines.push_back("--array=" + array->indices());
    if (array->most_at_once > 0) lines.back() += fmt::format("%{}", array->most_at_once);
  }
  lines.insert(lines.end(), {"--output=" + request.log(request.array ? "%A" : "%j", "%a"),
                             "--open-mode=append", "--requeue"});
  return {.directives = lines, .set_up = kSlurmSetUp, .requeue = kSlurmRequeue};
}

/// Splits a directive as sbatch does. It has quotes and backslashes, and `#` starts a comment.
void add_directive_words(std::string_view text, std::vector<std::string>& words) {
  std::string word;
  char open_quote = 0;
  for (std::size_t at = 0; at < text.size() && (open_quote != 0 || text[at] != '#'); ++at) {
    const char c = text[at];
    if (c == '\\' && at + 1 < text.size()) {
      word += text[++at];
    } else if (c == open_quote) {
      open_quote = 0;
    } else if (open_quote == 0 && (c == '"' || c == '\'')) {
      open_quote = c;
    } else if (open_quote != 0 || c != ' ') {
      word += c;
    } else if (!word.empty()) {
      words.push_back(std::exchange(word, ""));
    }
  }
  if (!word.empty()) words.push_back(word);
}

/// SBATCH_* variables override a script's directives, but not the command line.
std::vector<std::string> enforce_on_slurm(const Request& request) {
  // These are other options than ours, which they would contradict all the same.
  ::unsetenv("SBATCH_ERROR");
  if (request.cpus_per_rank > 0) ::unsetenv("SBATCH_CPUS_PER_GPU");
  for (const char* name :
       {"SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_SOCKET", "SBATCH_GPUS_PER_TASK"}) {
    if (request.gpus_per_node > 0) ::unsetenv(name);
  }
  std::vector<std::string> words = slurm_parts(request).directives;
  words.emplace_back("--export=ALL");
  for (const std::string& directive : request.directives) add_directive_words(directive, words);
  return words;
}

}  // namespace

Scheduler slurm() {
  return {.name = "slurm",
          .prefix = "#SBATCH",
          .telltale = "sbatch",
          .submit_command = {"sbatch", "--parsable"},
          .index_variable = "SLURM_ARRAY_TASK_ID",
          .parts = slurm_parts,
          .job_id = leading_digits,
          .enforce = enforce_on_slurm};
}

}  // namespace baton::launch
