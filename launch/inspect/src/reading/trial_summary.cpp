#include "reading/trial_summary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>

#include "core/address.hpp"
#include "core/files.hpp"
#include "core/process.hpp"
#include "core/text.hpp"

namespace baton::inspect {
namespace {

using detail::AttemptRecord;
using detail::Json;

/// The last iteration that survives a resume. Later ones may still be in the journal.
std::int64_t last_kept_iteration(const TrialSummary& summary, bool has_reported) {
  const AttemptRecord& last = summary.view.record.attempts.back();
  if (last.status == Status::finished || (last.status == Status::running && has_reported)) {
    return std::numeric_limits<std::int64_t>::max();
  }
  const auto& readable = summary.checkpoints.readable;
  return std::max(readable.empty() ? 0 : readable.back().iteration,
                  last.start_point.empty() || last.points.empty() ? 0 : last.start_iteration);
}

/// Adds metrics that the journal's last MiB lacks. Evaluations usually come with a checkpoint.
void add_checkpoint_metrics(TrialSummary& summary) {
  const StepFinder steps{summary.view.folder};
  for (const ListedCheckpoint& checkpoint : summary.checkpoints.readable | std::views::reverse) {
    std::optional<std::int64_t> step;
    for (const auto& [key, value] : checkpoint.metrics) {
      if (summary.metrics.contains(key)) continue;
      if (summary.step && !step) step = steps.step(checkpoint.iteration);
      summary.metrics.emplace(key, LatestValue{value, checkpoint.iteration, step});
    }
  }
}

void add_later_scores(TrialSummary& summary) {
  for (const detail::JournalLine& score : summary.checkpoints.scores) {
    for (const auto& [key, value] : score.metrics) {
      LatestValue& latest = summary.metrics[key];
      if (latest.iteration <= score.iteration) latest = {value, score.iteration, score.step};
    }
  }
}

Json number_or_null(std::optional<std::int64_t> number) { return number ? Json(*number) : Json{}; }

std::string cost_text(const TrialSummary& summary, int attempt) {
  const auto failure = summary.failures.find(attempt);
  if (failure == summary.failures.end()) return "";
  const auto& [iterations, steps, seconds] = failure->second;
  return fmt::format("{}, {}", duration_text(seconds),
                     count_text(summary.has_steps() ? steps : iterations, summary.axis()));
}

Json json_of(const AttemptRecord& attempt) {
  Json json = detail::encode_attempt(attempt);
  json["status"] = status_of(attempt);
  if (attempt.status == Status::running) json["ended"] = nullptr;
  for (const char* key : {"points", "start_point", "start_point_time"}) json.erase(key);
  if (!attempt.start_point.empty()) json["from_recovery_point"] = true;
  return json;
}

/// A recovery point may be far ahead of the last report. The work up to it was kept too.
void count_work_up_to_points(TrialSummary& summary) {
  const std::vector<AttemptRecord>& attempts = summary.view.record.attempts;
  std::vector<AttemptSpan>& spans = summary.training.spans;
  for (std::size_t i = 1; i < attempts.size(); ++i) {
    const AttemptRecord& maker = attempts[i - 1];
    const AttemptRecord& next = attempts[i];
    const auto later = std::ranges::lower_bound(spans, next.number, {}, &AttemptSpan::attempt);
    const bool is_kept = later != spans.end() || next.status == Status::running;
    if (next.start_point.empty() || next.start_point == maker.start_point || !is_kept) continue;
    auto span = std::ranges::lower_bound(spans, maker.number, {}, &AttemptSpan::attempt);
    if (span == later)
      span = spans.insert(span, {maker.number, maker.started, maker.started, next.start_iteration,
                                 next.start_step});
    const double more = std::max(next.start_point_time - span->last_time, 0.0);
    span->last_time += more;
    summary.training.seconds += more;
  }
}

void count_failures(TrialSummary& summary) {
  const std::vector<AttemptRecord>& attempts = summary.view.record.attempts;
  const std::vector<AttemptSpan>& spans = summary.training.spans;
  const double step = summary.training.seconds /
                      static_cast<double>(std::max<std::int64_t>(summary.training.iterations, 1));
  const auto span_of = [&](const AttemptRecord& attempt) {
    const auto found = std::ranges::find(spans, attempt.number, &AttemptSpan::attempt);
    const double ready = found == spans.end() ? attempt.started
                                              : std::max(attempt.started, found->first_time - step);
    return std::pair{ready, found == spans.end() ? ready : found->last_time};
  };
  for (std::size_t i = 1; i < attempts.size(); ++i) {
    const AttemptRecord& failed = attempts[i - 1];
    if (failed.status != Status::failed) continue;
    summary.failures[failed.number] = {
        std::max<std::int64_t>(failed.end_iteration - attempts[i].start_iteration, 0),
        std::max<std::int64_t>(failed.end_step.value_or(0) - attempts[i].start_step.value_or(0), 0),
        std::max(span_of(attempts[i]).first - span_of(failed).second, 0.0)};
  }
}

Json path_or_null(const ListedCheckpoint* checkpoint) {
  return checkpoint != nullptr ? Json(checkpoint->folder.string()) : Json{};
}

}  // namespace

std::string moment_text(std::int64_t iteration, std::optional<std::int64_t> step) {
  return step > 0 ? fmt::format("step {}", *step) : fmt::format("iteration {}", iteration);
}

std::string parent_text(const detail::Parent& parent) {
  const Path name = (parent.folder().empty() ? parent.checkpoint : parent.folder()).filename();
  return fmt::format("{} at {}", name.string(), moment_text(parent.iteration, parent.step));
}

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

double end_time(const AttemptRecord& attempt) {
  return attempt.status == Status::running ? detail::unix_time() : attempt.ended;
}

std::vector<Row> attempt_rows(const TrialSummary& summary,
                              std::span<const AttemptRecord> attempts) {
  std::vector<Row> rows{{number_heading("attempt"), heading("started"), number_heading("lasted"),
                         number_heading("ranks"), number_heading("from"), number_heading("to"),
                         heading("status"), heading("reason")}};
  if (!summary.failures.empty()) rows[0].insert(rows[0].end() - 1, heading("cost"));
  for (const AttemptRecord& attempt : attempts) {
    const std::string_view status = status_of(attempt);
    rows.push_back({number_cell(std::to_string(attempt.number)),
                    {detail::utc_time(attempt.started)},
                    number_cell(duration_text(end_time(attempt) - attempt.started)),
                    number_cell(std::to_string(attempt.world_size)),
                    number_cell(summary.on_axis(attempt.start_iteration, attempt.start_step)),
                    number_cell(summary.on_axis(attempt.end_iteration, attempt.end_step)),
                    status_cell(status),
                    {status == "dead" ? "it left no word" : attempt.reason}});
    if (summary.failures.empty()) continue;
    rows.back().insert(rows.back().end() - 1, Cell{cost_text(summary, attempt.number)});
  }
  return rows;
}

std::string_view TrialSummary::status() const {
  // A job holds the trial a while before it records its attempt.
  return view.owner ? to_string(Status::running) : status_of(view.record.attempts.back());
}

std::string TrialSummary::error() const {
  if (view.owner) return "";
  const AttemptRecord& last = view.record.attempts.back();
  if (last.status != Status::failed && last.status != Status::refused) return "";
  return last.reason.empty() ? fmt::format("attempt {} died with no word", last.number)
                             : last.reason;
}

double TrialSummary::goodput() const {
  return wall_seconds > 0 ? training.seconds / wall_seconds : 0;
}

TrialSummary summarize_trial(const Path& trial_dir) {
  if (!detail::path_exists(trial_dir / detail::kRunFile)) {
    if (auto owner = detail::find_live_owner(trial_dir)) {
      return {.view = {.folder = detail::full_path(trial_dir), .owner = std::move(owner)}};
    }
  }
  TrialSummary summary{.view = detail::view_trial(trial_dir)};
  const Path& folder = summary.view.folder;
  summary.checkpoints = list_checkpoints(folder);
  RecentReports recent = read_recent_reports(folder);
  summary.metrics = std::move(recent.values);

  AttemptRecord& last = summary.view.record.attempts.back();
  const bool has_reported = recent.last && recent.last->attempt >= last.number;
  const bool is_running = last.status == Status::running;
  if (is_running && has_reported) {
    last.end_iteration = recent.last->iteration;
    last.end_step = recent.last->step;
  }
  summary.iteration = recent.last ? recent.last->iteration : last.start_iteration;
  summary.step = recent.last ? recent.last->step : last.start_step;
  if (recent.last) summary.last_report_time = recent.last->time;
  add_checkpoint_metrics(summary);
  add_later_scores(summary);

  summary.training = measure_training(folder, last_kept_iteration(summary, has_reported));
  count_work_up_to_points(summary);
  count_failures(summary);
  // The journal reaches further back than a run.json that was rebuilt.
  const double started = summary.view.record.attempts.front().started;
  const double begin = std::min(started, summary.training.first_report.value_or(started));
  const double end = end_time(last);
  summary.wall_seconds = std::max(end - begin, summary.training.seconds);  // Hosts' clocks differ.
  return summary;
}

Json json_of(const TrialSummary& summary) {
  const detail::RunRecord& record = summary.view.record;
  Metrics metrics;
  Json iterations = Json::object();
  Json steps = Json::object();
  for (const auto& [key, latest] : summary.metrics) {
    metrics.set(key, latest.value);
    iterations[key] = latest.iteration;
    steps[key] = number_or_null(latest.step);
  }
  Json attempts = Json::array();
  for (const AttemptRecord& attempt : record.attempts) {
    attempts.push_back(json_of(attempt));
    if (const auto failure = summary.failures.find(attempt.number);
        failure != summary.failures.end()) {
      attempts.back()["lost_iterations"] = failure->second.lost_iterations;
      if (summary.step) attempts.back()["lost_steps"] = failure->second.lost_steps;
      attempts.back()["lost_seconds"] = failure->second.seconds;
    }
  }
  const CheckpointConfig ranking = record.ranking();
  const auto& readable = summary.checkpoints.readable;
  return {
      {"status", summary.status()},
      {"error", summary.error()},
      {"trial", summary.view.folder.filename().string()},
      {"path", summary.view.folder.string()},
      {"id", record.id},
      {"iteration", summary.iteration},
      {"step", number_or_null(summary.step)},
      {"parent", record.parent ? detail::encode_parent(*record.parent) : Json{}},
      {"params", detail::metrics_to_json(record.params)},
      {"metrics", detail::metrics_to_json(metrics)},
      {"metric_iterations", iterations},
      {"metric_steps", steps},
      {"latest_checkpoint", path_or_null(readable.empty() ? nullptr : &readable.back())},
      {"best_checkpoint", path_or_null(summary.checkpoints.best(ranking.metric, ranking.order))},
      {"attempts", attempts},
      {"goodput", summary.goodput()},
      {"wall_seconds", summary.wall_seconds}};
}

void print_json(const Json& json) {
  // Escape all but ASCII: JSON itself would let C1 control characters reach the terminal.
  fmt::print("{}\n", json.dump(2, ' ', true, Json::error_handler_t::replace));
}

}  // namespace baton::inspect
