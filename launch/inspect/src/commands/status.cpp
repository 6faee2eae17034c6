#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/address.hpp"
#include "core/process.hpp"
#include "inspect/commands.hpp"
#include "reading/disk_use.hpp"
#include "reading/ranked_trials.hpp"
#include "reading/trial_summary.hpp"

namespace baton::inspect {
namespace {

using detail::Json;

constexpr std::string_view kUnreadable = "unreadable";

Json json_with_size(const TrialSummary& summary) {
  Json json = json_of(summary);
  const auto bytes = size_of_folder(summary.view.folder);
  json["bytes"] = bytes ? Json(*bytes) : Json{};
  return json;
}

Json json_of(const Path& folder, const std::vector<TrialEntry>& entries, const Ranking& ranking) {
  Json trials = Json::array();
  for (const TrialEntry& entry : entries) {
    trials.push_back(entry.summary ? json_with_size(*entry.summary)
                                   : Json{{"status", kUnreadable},
                                          {"error", entry.error},
                                          {"trial", entry.folder.filename().string()},
                                          {"path", detail::full_path(entry.folder).string()}});
  }
  const ListedCheckpoint* best = best_of(entries, ranking);
  return {{"path", detail::full_path(folder).string()},
          {"metric", ranking.metric.empty() ? Json{} : Json(ranking.metric)},
          {"order", ranking.order == Order::max ? "max" : "min"},
          {"best_checkpoint", best != nullptr ? Json(best->folder.string()) : Json{}},
          {"trials", trials}};
}

struct Columns {
  LeadingColumns leading;
  std::set<std::string> params{};
  std::vector<std::string> metrics{};
};

Row row_of(const TrialEntry& entry, const Columns& columns, const Ranking& ranking) {
  Row row = columns.leading.of(entry);
  if (!entry.summary) return row;
  const Metrics& params = entry.summary->view.record.params;
  for (const std::string& key : columns.params) {
    row.push_back(number_cell(params.contains(key) ? exact_text(params.at(key)) : "-"));
  }
  const auto& metrics = entry.summary->metrics;
  for (const std::string& key : columns.metrics) {
    row.push_back(number_cell(metrics.contains(key) ? rounded_text(metrics.at(key).value) : "-"));
  }
  if (!ranking.metric.empty()) {
    const ListedCheckpoint* best = best_of(entry, ranking);
    row.push_back(
        number_cell(best != nullptr ? rounded_text(best->metrics.at(ranking.metric)) : "-"));
  }
  row.push_back(size_cell(entry.folder));
  return row;
}

std::string best_text(const Path& folder, const std::vector<TrialEntry>& entries,
                      const Ranking& ranking) {
  if (ranking.metric.empty()) return "name a metric with --sort";
  const ListedCheckpoint* best = best_of(entries, ranking);
  if (best == nullptr) return fmt::format("none has a number for {}", ranking.metric);
  const Path as_given = folder / best->folder.lexically_relative(detail::full_path(folder));
  return fmt::format("{} ({}: {})", as_given.string(), ranking_text(ranking.metric, ranking.order),
                     rounded_text(best->metrics.at(ranking.metric)));
}

void print_trials(const Path& folder, const std::vector<TrialEntry>& entries,
                  const Ranking& ranking) {
  constexpr std::size_t kMostOtherMetrics = 3;
  const auto [shared, differing] = split_params(entries);
  Columns columns{LeadingColumns{entries}, differing, metric_names(entries)};
  std::erase(columns.metrics, ranking.metric);
  std::erase(columns.metrics, columns.leading.axis());  // Trainers report it too.
  columns.metrics.resize(std::min(columns.metrics.size(), kMostOtherMetrics));
  if (!ranking.metric.empty()) columns.metrics.push_back(ranking.metric);

  Row top = columns.leading.headings();
  for (const std::string& key : columns.params) top.push_back(number_heading(key));
  for (const std::string& key : columns.metrics) top.push_back(number_heading(key));
  if (!ranking.metric.empty()) top.push_back(number_heading("best saved"));
  top.push_back(number_heading("size"));
  std::vector<Row> rows{top};
  for (const TrialEntry& entry : entries) rows.push_back(row_of(entry, columns, ranking));
  print_table(rows);

  rows = {Row{}};
  if (!shared.empty()) rows.push_back({heading("shared params"), {pairs_text(shared)}});
  rows.push_back({heading("best checkpoint"), {best_text(folder, entries, ranking)}});
  print_table(rows);
}

std::string progress_text(const TrialSummary& summary) {
  std::string text = moment_text(summary.iteration, summary.step);
  if (summary.last_report_time) {
    text += fmt::format(", {} ago", duration_text(detail::unix_time() - *summary.last_report_time));
  }
  const TrainingTime& training = summary.training;
  const std::int64_t count = summary.has_steps() ? training.steps : training.iterations;
  if (training.seconds > 0 && count > 0) {
    const double rate = static_cast<double>(count) / training.seconds;
    text += rate >= 1 ? fmt::format(", {:.1f} a second", rate)
                      : fmt::format(", one in {}", duration_text(1 / rate));
  }
  return text;
}

void add_checkpoints(std::vector<Row>& rows, const TrialSummary& summary, const Path& trial_dir) {
  const auto shown = [&](const ListedCheckpoint& checkpoint) {
    return (trial_dir / "checkpoints" / checkpoint.folder.filename()).string();
  };
  const CheckpointList& list = summary.checkpoints;
  rows.push_back({heading("latest checkpoint"),
                  {list.readable.empty() ? "none" : shown(list.readable.back())}});
  const CheckpointConfig ranking = summary.view.record.ranking();
  if (const auto* best = list.best(ranking.metric, ranking.order)) {
    std::string text = shown(*best);
    if (best->metrics.contains(ranking.metric)) {
      text += fmt::format(" ({}: {})", ranking_text(ranking.metric, ranking.order),
                          rounded_text(best->metrics.at(ranking.metric)));
    }
    rows.push_back({heading("best checkpoint"), {text}});
  }
  const auto finite = std::ranges::find_if_not(list.readable.rbegin(), list.readable.rend(),
                                               &ListedCheckpoint::has_diverged);
  if (finite != list.readable.rbegin()) {
    const std::int64_t first = finite.base()->iteration;
    std::string text = "by " + moment_text(first, StepFinder{trial_dir}.step(first));
    if (finite != list.readable.rend()) text += "; the last finite checkpoint is " + shown(*finite);
    rows.push_back({heading("diverged"), {text, detail::Style::bad}});
  }
  for (const UnreadableCheckpoint& checkpoint : list.unreadable) {
    rows.push_back({heading("unreadable"), {checkpoint.error, detail::Style::bad}});
  }
}

void print_summary(const TrialSummary& summary, const Path& trial_dir) {
  std::vector<Row> rows{{heading("trial"), {trial_dir.string()}},
                        {heading("status"), status_cell(summary.status())}};
  if (const std::string error = summary.error(); !error.empty()) {
    rows.push_back({heading("error"), {error}});
  }
  if (const auto owner =
          detail::Owner::decode(summary.view.owner ? summary.view.owner->text : "")) {
    rows.push_back({heading("held by"), {owner->describe()}});
  }
  if (const auto& parent = summary.view.record.parent) {
    rows.push_back({heading("parent"),
                    {fmt::format("{} ({})", parent_text(*parent), parent->checkpoint.string())}});
  }
  rows.push_back({heading("progress"), {progress_text(summary)}});
  rows.push_back({heading("goodput"),
                  {fmt::format("{:.1f}% ({} of kept training in {})", 100 * summary.goodput(),
                               duration_text(summary.training.seconds),
                               duration_text(summary.wall_seconds))}});
  if (const Metrics& params = summary.view.record.params; !params.empty()) {
    rows.push_back({heading("params"), {pairs_text(params)}});
  }
  add_checkpoints(rows, summary, trial_dir);
  rows.push_back({heading("size"), {size_cell(trial_dir).text}});
  if (const auto& attempts = summary.view.record.attempts;
      !attempts.empty() && !attempts.back().provenance.git_commit.empty()) {
    const detail::Provenance& made = attempts.back().provenance;
    rows.push_back({heading("commit"),
                    {made.git_commit + (made.git_dirty.value_or(false) ? ", with changes" : "")}});
  }
  print_table(rows);
}

void print_metrics(const TrialSummary& summary) {
  if (summary.metrics.empty()) return;
  std::vector<Row> rows{{}, {heading("metric"), number_heading(summary.axis()), heading("value")}};
  for (const auto& [key, latest] : summary.metrics) {
    rows.push_back({{key},
                    number_cell(summary.on_axis(latest.iteration, latest.step)),
                    {rounded_text(latest.value)}});
  }
  print_table(rows);
}

void print_attempts(const TrialSummary& summary) {
  if (summary.view.record.attempts.empty()) return;
  print_line();
  std::vector<Row> rows = attempt_rows(summary, summary.view.record.attempts);
  for (Row& row : rows) {
    std::string& reason = row.back().text;
    reason = reason.substr(0, reason.find('\n'));  // A traceback may follow.
  }
  print_table(rows);
}

}  // namespace

void show_experiment(const Target& experiment, const StatusOptions& options) {
  const auto [entries, ranking] = rank_trials(experiment, options.sort, options.order);
  if (options.json) {
    print_json(json_of(experiment.folder, entries, ranking));
  } else {
    print_trials(experiment.folder, entries, ranking);
  }
}

int show_status(const StatusOptions& options) {
  if (const Target target = find_target(options.path); target.kind == Target::Kind::experiment) {
    show_experiment(target, options);
    return 0;
  }
  const Path trial_dir = find_trial(options.path);
  refuse_ranking_options(trial_dir, options.sort, options.order);
  const TrialSummary summary = summarize_trial(trial_dir);
  if (options.json) {
    print_json(json_with_size(summary));
  } else {
    print_summary(summary, trial_dir);
    print_metrics(summary);
    print_attempts(summary);
  }
  return 0;
}

}  // namespace baton::inspect
