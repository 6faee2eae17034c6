#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.hpp"
#include "reading/checkpoint_list.hpp"
#include "reading/journal_search.hpp"
#include "table.hpp"
#include "trial/trial_view.hpp"

namespace baton::inspect {

/// What a failed attempt cost, once the next has begun.
struct FailureCost {
  std::int64_t lost_iterations = 0;
  std::int64_t lost_steps = 0;
  /// From the last work that was kept until the next attempt was training.
  double seconds = 0;
};

/// All that `baton status` says of a trial.
struct TrialSummary {
  detail::TrialView view{};      ///< It has no attempt while the trial's first job is starting.
  CheckpointList checkpoints{};  ///< Their paths are absolute.
  std::int64_t iteration = 0;
  std::optional<std::int64_t> step{};
  std::optional<double> last_report_time{};
  std::map<std::string, LatestValue> metrics{};
  /// Leaves out the work that a resume has rolled back, or will.
  TrainingTime training{};
  std::map<int, FailureCost> failures{};  ///< By attempt.
  /// From the first attempt's start to the last one's end, or to now.
  double wall_seconds = 0;

  /// Whether it is shown by steps. If it has taken none, iterations tell its reports apart.
  [[nodiscard]] bool has_steps() const { return step > 0; }
  [[nodiscard]] std::string axis() const { return has_steps() ? "step" : "iteration"; }
  /// The one of the two that is on that axis.
  [[nodiscard]] std::string on_axis(std::int64_t at_iteration,
                                    std::optional<std::int64_t> at_step) const {
    return std::to_string(has_steps() ? at_step.value_or(0) : at_iteration);
  }

  [[nodiscard]] std::string_view status() const;
  /// Why it failed, was refused or is dead. Otherwise empty.
  [[nodiscard]] std::string error() const;
  /// The fraction of the wall time that went into training that was kept.
  [[nodiscard]] double goodput() const;
};

/// Changes nothing. It may wait some seconds for the heartbeat of an owner on another host. Throws
/// Error if the trial cannot be read.
TrialSummary summarize_trial(const Path& trial_dir);

/// "step 300", or "iteration 6" if it has none.
std::string moment_text(std::int64_t iteration, std::optional<std::int64_t> step);
/// Its trial's name, or the checkpoint's if it had none, and where the branch left it.
std::string parent_text(const detail::Parent& parent);

/// The name of its Status, or "dead" if it was killed before it could record a reason.
std::string_view status_of(const detail::AttemptRecord& attempt);
Cell status_cell(std::string_view status);
/// When it ended, or now if it is running.
double end_time(const detail::AttemptRecord& attempt);
/// A row of headings, and then one for each attempt.
std::vector<Row> attempt_rows(const TrialSummary& summary,
                              std::span<const detail::AttemptRecord> attempts);

/// What `baton status --json` prints. Scripts rely on its keys, which the manual lists.
detail::Json json_of(const TrialSummary& summary);
void print_json(const detail::Json& json);

}  // namespace baton::inspect
