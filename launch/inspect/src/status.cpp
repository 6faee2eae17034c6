#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/process.hpp"
#include "core/quantities.hpp"
#include "core/text.hpp"
#include "experiment_status.hpp"
#include "inspect/commands.hpp"
#include "trial_report.hpp"

namespace baton::launch {
namespace {

std::string duration_text(double seconds) { return detail::format_duration(Seconds{seconds}); }

std::string progress_text(const TrialReport& report) {
  std::string text = fmt::format("iteration {}", report.iteration);
  if (report.last_report_time) {
    text += fmt::format(", {} ago", duration_text(detail::unix_time() - *report.last_report_time));
  }
  if (const Training& training = report.training; training.seconds > 0 && training.steps > 0) {
    const double rate = static_cast<double>(training.steps) / training.seconds;
    text += rate >= 1 ? fmt::format(", {:.1f} a second", rate)
                      : fmt::format(", one in {}", duration_text(1 / rate));
  }
  return text;
}

void add_checkpoints(std::vector<Row>& rows, const TrialReport& report, const Path& trial_dir) {
  const auto shown = [&](const ListedCheckpoint& checkpoint) {
    return (trial_dir / "checkpoints" / checkpoint.folder.filename()).string();
  };
  const CheckpointList& list = report.checkpoints;
  rows.push_back({heading("latest checkpoint"),
                  {list.readable.empty() ? "none" : shown(list.readable.back())}});
  const CheckpointConfig ranking = report.view.record.ranking();
  if (const auto* best = list.best(ranking.metric, ranking.order)) {
    std::string text = shown(*best);
    if (best->metrics.contains(ranking.metric)) {
      text += fmt::format(" ({}: {})", ranking_text(ranking.metric, ranking.order),
                          rounded_text(best->metrics.at(ranking.metric)));
    }
    rows.push_back({heading("best checkpoint"), {text}});
  }
  for (const UnreadableCheckpoint& checkpoint : list.unreadable) {
    rows.push_back({heading("unreadable"), {checkpoint.fault, detail::Style::bad}});
  }
}

void print_summary(const TrialReport& report, const Path& trial_dir) {
  std::vector<Row> rows{{heading("trial"), {trial_dir.string()}},
                        {heading("status"), status_cell(report.status())}};
  if (const std::string error = report.error(); !error.empty()) {
    rows.push_back({heading("error"), {error}});
  }
  if (const auto owner = detail::Owner::decode(report.view.owner ? report.view.owner->text : "")) {
    rows.push_back({heading("held by"), {owner->describe()}});
  }
  rows.push_back({heading("progress"), {progress_text(report)}});
  rows.push_back(
      {heading("goodput"),
       {fmt::format("{:.1f}% ({} of kept training in {})", 100 * report.goodput(),
                    duration_text(report.training.seconds), duration_text(report.wall_seconds))}});
  if (const Metrics& params = report.view.record.params; !params.empty()) {
    rows.push_back({heading("params"), {pairs_text(params)}});
  }
  add_checkpoints(rows, report, trial_dir);
  print_table(rows);
}

void print_metrics(const TrialReport& report) {
  if (report.metrics.empty()) return;
  std::vector<Row> rows{{}, {heading("metric"), number_heading("iteration"), heading("value")}};
  for (const auto& [key, reading] : report.metrics) {
    rows.push_back(
        {{key}, number_cell(std::to_string(reading.iteration)), {rounded_text(reading.value)}});
  }
  print_table(rows);
}

void print_attempts(const TrialReport& report) {
  if (report.view.record.attempts.empty()) return;
  std::vector<Row> rows{{},
                        {number_heading("attempt"), heading("started"), number_heading("lasted"),
                         number_heading("ranks"), number_heading("from"), number_heading("to"),
                         heading("status"), heading("reason")}};
  for (const detail::AttemptRecord& attempt : report.view.record.attempts) {
    const double ended = attempt.status == Status::running ? detail::unix_time() : attempt.ended;
    const std::string_view status = status_of(attempt);
    rows.push_back({number_cell(std::to_string(attempt.number)),
                    {detail::utc_time(attempt.started)},
                    number_cell(duration_text(ended - attempt.started)),
                    number_cell(std::to_string(attempt.world_size)),
                    number_cell(std::to_string(attempt.start_iteration)),
                    number_cell(std::to_string(attempt.end_iteration)),
                    status_cell(status),
                    {status == "dead" ? "it left no word" : attempt.reason}});
  }
  print_table(rows);
}

}  // namespace

int show_status(const StatusOptions& options) {
  if (const Target target = find_target(options.path); target.kind == Target::Kind::experiment) {
    show_experiment(target, options);
    return 0;
  }
  const Path trial_dir = find_trial(options.path);
  if (!options.sort.empty() || options.order) {
    throw Refusal(fmt::format("--sort and --order are for an experiment, but {} is a trial.",
                              trial_dir.string()));
  }
  const TrialReport report = report_on(trial_dir);
  if (options.json) {
    print_json(json_of(report));
  } else {
    print_summary(report, trial_dir);
    print_metrics(report);
    print_attempts(report);
  }
  return 0;
}

}  // namespace baton::launch
