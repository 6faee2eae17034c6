#include <memory>

#include "cli/commands.hpp"
#include "submit/submit.hpp"

namespace baton::launch {
namespace {

constexpr const char* kSubmitExamples =
    R"(  baton submit --scheduler slurm --nodes 2 -n 8 --time 4h -- ./train --epochs 10
  baton submit -n 4 --time 1d --partition gpu --gpus-per-node 4 --array 1-8%2 -- ./train
  baton submit -n 4 --time 90m --directive=--qos=low --dry-run -- ./train

The job saves before its time limit and on preemption, and requeues itself until the run
has ended. It is not requeued after scancel, qdel, bkill or "baton stop".)";

}  // namespace

void add_submit_command(CommandLine& line) {
  const auto options = std::make_shared<SubmitOptions>();
  CLI::App& command = line.add("submit", "Queue the program after -- as a job that requeues itself",
                               kSubmitExamples, [options, &line] {
                                 submit(*options, line.program);
                                 return 0;
                               });
  const auto add_text = [&command](const char* name, std::string& value, const char* type,
                                   const char* help) {
    return command.add_option(name, value, help)->type_name(type);
  };
  const auto add_count = [&command](const char* name, int& value, int least, const char* help) {
    return command.add_option(name, value, help)
        ->type_name("N")
        ->check(CLI::Range(least, 100'000'000).description(""));
  };
  add_text("--scheduler", options->scheduler, "NAME",
           "slurm, pbs, lsf or sge (default: the one on the PATH)");
  add_count("--nodes", options->nodes, 1, "The number of nodes (default: 1)");
  add_count("-n,--ranks", options->run.ranks, 1, "The number of ranks on all nodes")->required();
  add_text("--time", options->time, "DURATION", "Each job's time limit, such as 4h")->required();
  add_text("--partition,--queue", options->partition, "NAME", "Where to queue it");
  add_text("--account", options->account, "NAME", "The account or project to charge");
  add_count("--gpus-per-node", options->gpus_per_node, 0, "GPUs on each node");
  add_count("--cpus-per-rank", options->cpus_per_rank, 1, "CPUs for each rank");
  add_text("--memory-per-node", options->memory_per_node, "SIZE", "Such as 64G");
  add_text("--array", options->array, "INDICES", "One trial for each, as in 1-8, 1,4,9 or 1-8%2");
  add_text("--name", options->name, "NAME", "The job's name (default: the experiment's)");
  add_text("--log-dir", options->log_folder, "FOLDER", "Where its log goes (default: here)");
  add_text("--parallel-environment", options->parallel_environment, "NAME",
           "For Grid Engine (default: mpi)");
  command
      .add_option_function<std::string>(
          "--directive",
          [options](const std::string& text) { options->directives.push_back(text); },
          "One more line of the scheduler's own options")
      ->type_name("TEXT")
      ->trigger_on_parse();
  command.add_flag("--dry-run", options->is_dry_run, "Print the job script, and submit nothing");
  add_job_options(command, options->run);
}

}  // namespace baton::launch
