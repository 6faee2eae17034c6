#include "trial_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>

#include "core/files.hpp"
#include "core/process.hpp"

namespace baton::launch {
namespace {

using detail::AttemptRecord;
using detail::Json;

/// Later reports are still in the journal, but the next resume repeats them.
std::int64_t last_kept_iteration(const TrialReport& report, bool has_reported) {
  const AttemptRecord& last = report.view.record.attempts.back();
  if (last.status == Status::finished || (last.status == Status::running && has_reported)) {
    return std::numeric_limits<std::int64_t>::max();
  }
  return report.checkpoints.readable.empty() ? 0 : report.checkpoints.readable.back().iteration;
}

/// Evaluations tend to come with checkpoints, so those reach further back than the journal's end.
void add_checkpoint_metrics(TrialReport& report) {
  for (const ListedCheckpoint& checkpoint : report.checkpoints.readable | std::views::reverse) {
    for (const auto& [key, value] : checkpoint.metrics) {
      report.metrics.try_emplace(key, Reading{value, checkpoint.iteration});
    }
  }
}

Json json_of(const AttemptRecord& attempt) {
  return {{"number", attempt.number},
          {"status", status_of(attempt)},
          {"reason", attempt.reason},
          {"started", attempt.started},
          {"ended", attempt.status == Status::running ? Json{} : Json(attempt.ended)},
          {"start_iteration", attempt.start_iteration},
          {"end_iteration", attempt.end_iteration},
          {"world_size", attempt.world_size},
          {"hosts", attempt.hosts},
          {"job", attempt.job}};
}

Json path_or_null(const ListedCheckpoint* checkpoint) {
  return checkpoint != nullptr ? Json(checkpoint->folder.string()) : Json{};
}

}  // namespace

std::string_view status_of(const AttemptRecord& attempt) {
  const bool is_dead = attempt.status == Status::failed && attempt.reason.empty();
  return is_dead ? "dead" : to_string(attempt.status);
}

Cell status_cell(std::string_view status) {
  detail::Style style = detail::Style::bad;
  if (status == "running" || status == "finished") style = detail::Style::good;
  if (status == "preempted") style = detail::Style::warning;
  return {std::string{status}, style};
}

std::string_view TrialReport::status() const {
  // A job holds the trial a while before it records its attempt.
  return view.owner ? to_string(Status::running) : status_of(view.record.attempts.back());
}

std::string TrialReport::error() const {
  if (view.owner) return "";
  const AttemptRecord& last = view.record.attempts.back();
  if (last.status != Status::failed && last.status != Status::refused) return "";
  return last.reason.empty() ? fmt::format("attempt {} died with no word", last.number)
                             : last.reason;
}

double TrialReport::goodput() const {
  return wall_seconds > 0 ? training.seconds / wall_seconds : 0;
}

TrialReport report_on(const Path& trial_dir) {
  if (!detail::path_exists(trial_dir / detail::kRunFile)) {
    if (auto owner = detail::find_live_owner(trial_dir)) {
      return {.view = {.folder = absolute(trial_dir), .owner = std::move(owner)}};
    }
  }
  TrialReport report{.view = detail::view_trial(trial_dir)};
  const Path& folder = report.view.folder;
  report.checkpoints = list_checkpoints(folder);
  RecentReports recent = read_recent_reports(folder);
  report.metrics = std::move(recent.readings);
  add_checkpoint_metrics(report);

  AttemptRecord& last = report.view.record.attempts.back();
  const bool has_reported = recent.last && recent.last->attempt >= last.number;
  const bool is_running = last.status == Status::running;
  if (is_running && has_reported) last.end_iteration = recent.last->iteration;
  report.iteration = recent.last ? recent.last->iteration : last.start_iteration;
  if (recent.last) report.last_report_time = recent.last->time;

  report.training = measure_training(folder, last_kept_iteration(report, has_reported));
  // The journal reaches further back than a run.json that was rebuilt.
  const double started = report.view.record.attempts.front().started;
  const double begin = std::min(started, report.training.first_report.value_or(started));
  const double end = is_running ? detail::unix_time() : last.ended;
  report.wall_seconds = std::max(end - begin, report.training.seconds);  // Hosts' clocks differ.
  return report;
}

Json json_of(const TrialReport& report) {
  const detail::RunRecord& record = report.view.record;
  Metrics metrics;
  Json iterations = Json::object();
  for (const auto& [key, reading] : report.metrics) {
    metrics.set(key, reading.value);
    iterations[key] = reading.iteration;
  }
  Json attempts = Json::array();
  for (const AttemptRecord& attempt : record.attempts) attempts.push_back(json_of(attempt));
  const CheckpointConfig ranking = record.ranking();
  const auto& readable = report.checkpoints.readable;
  return {{"status", report.status()},
          {"error", report.error()},
          {"trial", report.view.folder.filename().string()},
          {"path", report.view.folder.string()},
          {"id", record.id},
          {"iteration", report.iteration},
          {"params", detail::metrics_to_json(record.params)},
          {"metrics", detail::metrics_to_json(metrics)},
          {"metric_iterations", iterations},
          {"latest_checkpoint", path_or_null(readable.empty() ? nullptr : &readable.back())},
          {"best_checkpoint", path_or_null(report.checkpoints.best(ranking.metric, ranking.order))},
          {"attempts", attempts},
          {"goodput", report.goodput()},
          {"wall_seconds", report.wall_seconds}};
}

void print_json(const Json& json) {
  // In ASCII, since JSON would otherwise let a terminal's second set of controls through.
  fmt::print("{}\n", json.dump(2, ' ', true, Json::error_handler_t::replace));
}

}  // namespace baton::launch
