#include "submit/submit.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "coordinator/settings/keys.hpp"
#include "core/file_system.hpp"
#include "core/secrets.hpp"
#include "core/subprocess.hpp"
#include "core/terminal.hpp"
#include "core/text.hpp"
#include "enclosing_job.hpp"
#include "program_path.hpp"
#include "recorded_command.hpp"
#include "run/launcher.hpp"
#include "submit/scheduler.hpp"

namespace baton::launch {
namespace {

namespace fs = std::filesystem;

void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
    throw detail::IoError("write", "standard output", errno);
  }
}

/// A job whose log cannot be opened fails without a word.
void prepare_log_folder(const Request& request) {
  const fs::path folder = fs::absolute(request.log_folder.empty() ? "." : request.log_folder);
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && ::access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (!error) return;
  throw Refusal(fmt::format("cannot write the job's log in {}: {}. Give another --log-dir.",
                            detail::quote(folder.native()), error.message()));
}

std::vector<std::string> nonempty_lines(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream{text};
  for (std::string line; std::getline(stream, line);) {
    if (!line.empty()) lines.push_back(line);
  }
  return lines;
}

void queue(const Scheduler& scheduler, const Request& request, const std::string& script) {
  const std::string& client = scheduler.submit_command[0];
  std::vector<std::string> command = scheduler.submit_command;
  command[0] = find_program(client, "the scheduler's program");
  prepare_log_folder(request);
  if (scheduler.enforce != nullptr) {
    const std::vector<std::string> words = scheduler.enforce(request);
    command.insert(command.end(), words.begin(), words.end());
  }

  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));  // If it is ignored, the exit code is lost.
  // No timeout: a job may still be queued after the program that submitted it was killed.
  const detail::ProgramResult result = detail::run_program(command, script, std::nullopt);
  const std::vector<std::string> output = nonempty_lines(result.output);
  const std::vector<std::string> errors = nonempty_lines(result.errors);
  if (!result.succeeded) {
    const auto& lines = errors.empty() ? output : errors;
    throw Error(fmt::format(
        "{} refused the job: {}", client,
        lines.empty() ? "it gave no reason" : fmt::format("{}", fmt::join(lines, "; "))));
  }

  // Sites add remarks of their own, which are passed on.
  std::string id;
  for (const std::string& line : errors) detail::say(detail::Style::warning, line);
  for (const std::string& line : output) {
    const std::string_view found = scheduler.job_id(line);
    if (found.empty()) {
      detail::say(detail::Style::plain, line);
    } else {
      id = found;
    }
  }
  if (id.empty()) throw Error(fmt::format("{} gave no job id. See if the job is queued.", client));
  print(id + "\n");
  detail::say(detail::Style::good,
              fmt::format("submitted job {}. Its log will be {}", id,
                          request.log(std::string{leading_digits(id)}, "INDEX")));
}

}  // namespace

void submit(const SubmitOptions& options, const std::vector<std::string>& program) {
  if (program.empty()) {
    throw Refusal(
        "no program was given. Put it after --, as in: baton submit -n 4 --time 2h -- ./train");
  }
  const Scheduler scheduler = Scheduler::find(options.scheduler);
  if (!options.parallel_environment.empty() && scheduler.name != grid_engine().name) {
    throw Refusal("--parallel-environment is only for --scheduler sge");
  }
  Variables settings = rank_environment(options.run);
  const std::string experiment = settings[detail::variable_for("experiment")];
  const Request request = Request::from(
      options, experiment.empty() ? fs::path{program[0]}.filename().string() : experiment);
  RunOptions run = options.run;
  const Variables secrets = take_secrets(run.variables);
  const std::string script = job_script(scheduler, request,
                                        {.folder = fs::current_path(),
                                         .baton = fs::read_symlink("/proc/self/exe"),
                                         .options = run,
                                         .trial = settings[detail::variable_for("trial")],
                                         .program = program});
  if (options.is_dry_run) {
    print(script);
    return;
  }
  find_program(program[0], "the program");
  if (!options.run.launcher.empty()) find_program(options.run.launcher, "the launcher");
  for (const auto& [name, value] : secrets) ::setenv(name.c_str(), value.c_str(), 1);
  forget_enclosing_job(run.variables);
  queue(scheduler, request, script);
}

}  // namespace baton::launch
