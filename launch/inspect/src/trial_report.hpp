#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint_list.hpp"
#include "core/json.hpp"
#include "journal_search.hpp"
#include "table.hpp"
#include "trial/trial_view.hpp"

namespace baton::launch {

/// All that `baton status` says of a trial.
struct TrialReport {
  detail::TrialView view{};      ///< With no attempt while the trial's first job is starting.
  CheckpointList checkpoints{};  ///< Their paths are absolute.
  std::int64_t iteration = 0;
  std::optional<double> last_report_time{};
  std::map<std::string, Reading> metrics{};
  /// Without what a resume has rolled back, or is going to.
  Training training{};
  /// From the first attempt's start to the last one's end, or to now.
  double wall_seconds = 0;

  [[nodiscard]] std::string_view status() const;
  /// Why it failed, was refused or is dead. Otherwise empty.
  [[nodiscard]] std::string error() const;
  [[nodiscard]] double goodput() const;
};

/// Changes nothing. It may wait some seconds for the heartbeat of an owner on another host. Throws
/// Error if the trial cannot be read.
TrialReport report_on(const Path& trial_dir);

/// The name of its Status, or "dead" if it ended with no word.
std::string_view status_of(const detail::AttemptRecord& attempt);
Cell status_cell(std::string_view status);

/// The keys are a promise, and docs/command.md lists them.
detail::Json json_of(const TrialReport& report);
void print_json(const detail::Json& json);

}  // namespace baton::launch
