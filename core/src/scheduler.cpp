#include "core/scheduler.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <initializer_list>
#include <thread>

#include "core/file_system.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/subprocess.hpp"

namespace baton::detail {
namespace {

using namespace std::chrono_literals;

std::optional<std::int64_t> whole_number(std::string_view text) {
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<std::string> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (auto value = environment(name)) return value;
  }
  return std::nullopt;
}

/// A busy controller fails calls, so those that fail at once are tried again.
std::optional<std::string> ask_time_left(const std::string& job) {
  std::vector<std::string> command{"squeue", "--noheader", "--jobs=" + job, "--format=%L"};
  const Variables filters = environment_with_prefix("SQUEUE_");  // They can hide the job.
  for (const auto& filter : filters) command.insert(command.begin(), {"-u", filter.first});
  if (!filters.empty()) command.insert(command.begin(), "/usr/bin/env");

  const auto deadline = std::chrono::steady_clock::now() + 5s;
  try {
    for (auto pause = 250ms;; pause *= 2) {
      const auto left = deadline - std::chrono::steady_clock::now();
      const ProgramResult result =
          run_program(command, "", std::chrono::ceil<std::chrono::milliseconds>(left));
      if (result.succeeded) return result.output;
      if (std::chrono::steady_clock::now() + 2 * pause > deadline) return std::nullopt;
      std::this_thread::sleep_for(pause);
    }
  } catch (const IoError&) {
    return std::nullopt;  // There is no squeue, as in a container.
  }
}

}  // namespace

std::optional<std::string> scheduler_job_id() {
  if (environment("SGE_ROOT") && environment("JOB_ID")) return environment("JOB_ID");
  return first_variable({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"});
}

std::optional<std::string> scheduler_array_index() {
  if (auto index = first_variable({"SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID"}))
    return index;
  // Outside an array, LSF says 0 and Grid Engine "undefined".
  for (const char* name : {"LSB_JOBINDEX", "SGE_TASK_ID"}) {
    auto index = environment(name);
    if (index && whole_number(*index).value_or(0) > 0) return index;
  }
  return std::nullopt;
}

std::optional<Seconds> parse_slurm_time_left(std::string_view text) {
  text = text.substr(0, text.find('\n'));
  std::optional<std::int64_t> days = 0;
  if (const auto dash = text.find('-'); dash != std::string_view::npos) {
    days = whole_number(text.substr(0, dash));
    text.remove_prefix(dash + 1);
  }
  const auto colons = std::ranges::count(text, ':');
  if (!days || colons < 1 || colons > 2) return std::nullopt;

  std::int64_t seconds = 0;
  for (auto field = colons; field >= 0; --field) {
    const std::string_view digits = text.substr(0, text.find(':'));
    const auto value = whole_number(digits);
    if (!value) return std::nullopt;
    seconds = (seconds * 60) + *value;
    text.remove_prefix(std::min(text.size(), digits.size() + 1));
  }
  return std::chrono::days{*days} + std::chrono::seconds{seconds};
}

std::optional<Seconds> scheduler_time_left() {
  auto job = environment("SLURM_JOB_ID");
  if (!job) return std::nullopt;
  // One element of an array has the array's own id, for which squeue would list them all.
  const auto index = environment("SLURM_ARRAY_TASK_ID");
  if (index && job == environment("SLURM_ARRAY_JOB_ID")) *job += "_" + *index;
  // squeue comes first, since it knows of a limit that was changed after the job started. Its
  // answer is in whole seconds, so one is taken off.
  if (const auto answer = ask_time_left(*job)) {
    if (answer->starts_with("UNLIMITED") || answer->starts_with("NOT_SET")) return std::nullopt;
    if (const auto left = parse_slurm_time_left(*answer)) return std::max<Seconds>(*left - 1s, 0s);
  }
  if (const auto end = whole_number(environment("SLURM_JOB_END_TIME").value_or(""))) {
    return std::max<Seconds>(Seconds{static_cast<double>(*end) - unix_time()}, 0s);
  }
  log(LogLevel::warning,
      "cannot learn the time limit of Slurm job {} from squeue; set time_limit "
      "for the run to stop in time",
      *job);
  return std::nullopt;
}

int launched_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto size = whole_number(environment(name).value_or("")))
      return static_cast<int>(*size);
  }
  return 1;
}

}  // namespace baton::detail
