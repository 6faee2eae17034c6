#include <memory>

#include "cli/commands.hpp"
#include "run/supervisor.hpp"

namespace baton::launch {
namespace {

constexpr const char* kRunExamples = R"(  baton run -n 4 -- ./train --epochs 10
  baton run -n 8 --hosts a:4,b:4 --storage /scratch/runs -- ./train
  baton run -n 2 --max-restarts 0 --set checkpoints.keep=5 -- ./train
  baton run -n 2 --launcher-flag=--tag-output -- ./train

SIGTERM or Ctrl-C saves and stops the job, with exit code 75. Ctrl-\ quits at once.)";

/// An option that may be given again and again, with one word each time.
void add_repeated(CLI::App& command, const std::string& name, std::vector<std::string>& values,
                  const std::string& type, const std::string& help) {
  command
      .add_option_function<std::string>(
          name, [&values](const std::string& value) { values.push_back(value); }, help)
      ->type_name(type)
      ->trigger_on_parse();
}

/// An option that stands for one `--set`.
void add_setting(CLI::App& command, RunOptions& options, const std::string& key,
                 const std::string& type, const std::string& help) {
  command
      .add_option_function<std::string>(
          "--" + key,
          [&options, key](const std::string& value) {
            options.settings.push_back(key + "=" + value);
          },
          help)
      ->type_name(type)
      ->trigger_on_parse();
}

}  // namespace

void add_job_options(CLI::App& command, RunOptions& options) {
  command
      .add_option("--max-restarts", options.max_restarts,
                  "Restart a failed job at most K times (default: while it makes progress)")
      ->type_name("K")
      ->check(CLI::Range(0, 1'000'000'000).description(""));
  command
      .add_flag("--standby", options.standby,
                "Start the next attempt early, so that a restart need not wait for it")
      ->disable_flag_override();
  command
      .add_option("--min-ranks", options.min_ranks,
                  "When a host is lost, go on with the others, down to N ranks")
      ->type_name("N")
      ->check(CLI::Range(1, 100'000'000).description(""));
  command.add_option("--config", options.config_file, "A TOML file of settings")->type_name("FILE");
  add_setting(command, options, "storage", "FOLDER", "Where runs are kept");
  add_setting(command, options, "experiment", "NAME", "The experiment's name");
  add_setting(command, options, "trial", "NAME", "The trial's name");
  add_repeated(command, "--set", options.settings, "KEY=VALUE",
               "Any other setting, such as checkpoints.keep=3");
  add_repeated(command, "--env", options.variables, "NAME[=VALUE]",
               "A variable for the ranks on every host");
  command
      .add_option("--launcher", options.launcher,
                  "The mpirun or srun to use (default: srun inside a Slurm allocation)")
      ->type_name("PROGRAM");
  add_repeated(command, "--launcher-flag", options.launcher_flags, "WORD",
               "One more word for the launcher");
}

void add_run_command(CommandLine& line) {
  const auto options = std::make_shared<RunOptions>();
  CLI::App& command =
      line.add("run", "Run the program after -- on MPI ranks, and restart it if it fails",
               kRunExamples, [options, &line] { return supervise(*options, line.program); });
  command
      .add_option("-n,--ranks", options->ranks,
                  "The number of ranks (default: a Slurm allocation's)")
      ->type_name("N")
      ->check(CLI::Range(1, 100'000'000).description(""));
  command.add_option("--hosts", options->hosts, "Hosts and their slots, such as a:4,b:4")
      ->type_name("LIST");
  command.add_option("--hostfile", options->host_file, "The same, in the launcher's own format")
      ->type_name("FILE");
  command
      .add_option("--time-limit", options->time_limit,
                  "Save and stop within this time, restarts included")
      ->type_name("DURATION");
  add_job_options(command, *options);
  command
      .add_option("--stopped-exit-code", options->stopped_exit_code,
                  "The exit code after \"baton stop\", for scripts that requeue on 75")
      ->type_name("CODE")
      ->check(CLI::Range(0, 255).description(""));
  command
      .add_option("--unsaved-exit-code", options->unsaved_exit_code,
                  "The exit code after any other stop, if no checkpoint was saved since the start")
      ->type_name("CODE")
      ->check(CLI::Range(0, 255).description(""));
}

}  // namespace baton::launch
