#include <fmt/core.h>

#include <chrono>
#include <limits>
#include <thread>

#include "core/files.hpp"
#include "core/quantities.hpp"
#include "inspect/commands.hpp"
#include "reading/trial_summary.hpp"

namespace baton::inspect {
namespace {

/// Returns false if it is still there after `timeout`.
bool wait_until_gone(const Path& trial_dir, const Path& owner_file, Seconds timeout) {
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    const auto owner = detail::find_live_owner(trial_dir);
    if (!owner || owner->path != owner_file) return true;
    if (std::chrono::steady_clock::now() - start >= timeout) return false;
    std::this_thread::sleep_for(detail::kHeartbeatPeriod / 5);
  }
}

void print_outcome(const Path& trial_dir) {
  const TrialSummary summary = summarize_trial(trial_dir);
  if (summary.view.owner) {
    throw Error(fmt::format("that job has left {}, but another now holds it.", trial_dir.string()));
  }
  if (const std::string error = summary.error(); !error.empty()) {
    throw Error(fmt::format("{} did not stop cleanly: {}", trial_dir.string(), error));
  }
  const auto& checkpoints = summary.checkpoints.readable;
  print_line(fmt::format(
      "It {} at {}, and {}.", summary.view.record.is_finished() ? "finished" : "stopped",
      moment_text(summary.iteration, summary.step),
      checkpoints.empty() ? "has no checkpoint"
                          : "its latest is " + checkpoints.back().folder.filename().string()));
}

}  // namespace

int stop(const StopOptions& options) {
  const Seconds timeout = options.timeout.empty() ? Seconds{std::numeric_limits<double>::infinity()}
                                                  : detail::parse_duration(options.timeout);
  const Path trial_dir = find_trial(options.path);
  const auto file = detail::find_live_owner(trial_dir);
  if (!file) {
    throw Error(fmt::format("{} is not running, so there is nothing to stop.", trial_dir.string()));
  }
  detail::ask_to_stop(*file);
  const auto owner = detail::Owner::decode(file->text);
  print_line(
      fmt::format("Asked {} to save and stop.",
                  owner ? fmt::format("process {} on {}", owner->pid, owner->host) : "its job"));
  if (!options.wait && options.timeout.empty()) return 0;

  if (!wait_until_gone(trial_dir, file->path, timeout)) {
    throw Error(fmt::format("{} is still running after {}. The request stands.", trial_dir.string(),
                            detail::format_duration(timeout)));
  }
  print_outcome(trial_dir);
  return 0;
}

}  // namespace baton::inspect
