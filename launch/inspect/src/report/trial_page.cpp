#include <fmt/core.h>
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "core/text.hpp"
#include "report/html.hpp"
#include "report/sections.hpp"

namespace baton::inspect {
namespace {

std::string place_text(const detail::AttemptRecord& attempt) {
  std::string text = attempt.hosts.empty() ? "" : attempt.hosts.front();
  if (attempt.hosts.size() > 1) text += fmt::format(" and {} more", attempt.hosts.size() - 1);
  if (!attempt.job.empty()) text += ", job " + attempt.job;
  return text;
}

html::Tile best_checkpoint_tile(const TrialSummary& trial, const Ranking& ranking) {
  const ListedCheckpoint* best = trial.checkpoints.best(ranking.metric, ranking.order);
  if (best == nullptr) return {"best checkpoint", {"none"}};
  const std::string name = best->folder.filename().string();
  if (!best->metrics.contains(ranking.metric)) return {"best checkpoint", {name}};
  return {ranking_text(ranking.metric, ranking.order),
          {rounded_text(best->metrics.at(ranking.metric))},
          name};
}

std::string summary_tiles(const TrialSummary& trial, const Ranking& ranking) {
  std::string tiles =
      html::tiles({{"status", status_cell(trial.status()),
                    count_text(std::ssize(trial.view.record.attempts), "attempt")},
                   {trial.axis(),
                    {trial.on_axis(trial.iteration, trial.step)},
                    trial.last_report_time ? detail::utc_time(*trial.last_report_time) : ""},
                   best_checkpoint_tile(trial, ranking),
                   {"goodput",
                    {fmt::format("{:.1f}%", 100 * trial.goodput())},
                    fmt::format("{} of kept training in {}", duration_text(trial.training.seconds),
                                duration_text(trial.wall_seconds))}});
  if (const auto& parent = trial.view.record.parent)
    tiles += html::note(fmt::format("A branch of {}.", parent_text(*parent)));
  return trial.error().empty() ? tiles : tiles + html::warning(trial.error());
}

/// Of the metrics that have a chart, and of those that are text.
std::string latest_values_table(const TrialSummary& trial, const ChartSelection& charts) {
  std::vector<Row> rows{{heading("metric"), number_heading(trial.axis()), heading("value")}};
  std::size_t texts = 0;
  for (const auto& [key, latest] : trial.metrics) {
    const bool is_shown = std::holds_alternative<std::string>(latest.value)
                              ? charts.matches(key) && ++texts <= html::kMostRows
                              : std::ranges::count(charts.keys(), key) != 0;
    if (!is_shown) continue;
    rows.push_back({{key},
                    number_cell(trial.on_axis(latest.iteration, latest.step)),
                    {rounded_text(latest.value)}});
  }
  return html::showing("first", html::kMostRows, texts, "metrics that are text") +
         html::table(rows);
}

}  // namespace

std::string attempts_table(const TrialSummary& trial) {
  const std::span attempts{trial.view.record.attempts};
  const auto shown = attempts.last(std::min(attempts.size(), html::kMostRows));
  constexpr int kPlaceColumn = 4;  // After "ranks".
  std::vector<Row> rows = attempt_rows(trial, shown);
  for (std::size_t i = 0; Row & row : rows) {
    row.insert(row.begin() + kPlaceColumn, i == 0 ? heading("on") : Cell{place_text(shown[i - 1])});
    ++i;
  }
  return html::showing("last", html::kMostRows, attempts.size(), "attempts") + html::table(rows);
}

std::string checkpoints_table(const TrialSummary& trial) {
  const auto& readable = trial.checkpoints.readable;
  const auto& unreadable = trial.checkpoints.unreadable;
  const CheckpointConfig ranking = trial.view.record.ranking();
  const ListedCheckpoint* best = trial.checkpoints.best(ranking.metric, ranking.order);
  std::vector<Row> rows{{heading("checkpoint")}};
  if (trial.has_steps()) rows[0].push_back(number_heading("step"));
  if (!ranking.metric.empty()) rows[0].push_back(number_heading(ranking.metric));
  rows[0].push_back(heading(""));
  const StepFinder steps{trial.view.folder};
  const auto add = [&](const ListedCheckpoint& checkpoint, const Cell& mark) {
    Row& row = rows.emplace_back(Row{{checkpoint.folder.filename().string(), mark.style}});
    if (trial.has_steps())
      row.push_back(number_cell(steps.text(checkpoint.iteration, checkpoint.attempt)));
    if (!ranking.metric.empty()) row.push_back(metric_cell(checkpoint.metrics, ranking.metric));
    row.push_back(mark);
  };
  for (std::size_t i = 0; i < readable.size(); ++i) {
    const bool is_latest = i + 1 == readable.size();
    if (&readable[i] == best) {
      add(*best, {is_latest ? "★ best, latest" : "★ best", detail::Style::bold});
    } else if (i + html::kMostRows >= readable.size()) {
      add(readable[i], {is_latest ? "latest" : ""});
    }
  }
  std::string out =
      html::showing("best and the last", html::kMostRows, readable.size(), "checkpoints") +
      html::table(rows);
  constexpr std::size_t kMostFaults = 10;
  for (std::size_t i = 0; i < std::min(unreadable.size(), kMostFaults); ++i) {
    out += html::warning(unreadable[i].error);
  }
  return out + html::showing("first", kMostFaults, unreadable.size(), "unreadable checkpoints");
}

std::string params_table(const Metrics& params) {
  constexpr std::size_t kMostParams = 500;
  std::vector<Row> rows{{heading("param"), heading("value")}};
  for (const auto& [key, value] : params) {
    if (rows.size() <= kMostParams) rows.push_back({{key}, {exact_text(value)}});
  }
  return html::showing("first", kMostParams, static_cast<std::size_t>(params.size()), "params") +
         html::table(rows);
}

std::string trial_page(const TrialSummary& trial, const std::vector<std::string>& patterns) {
  const CheckpointConfig config = trial.view.record.ranking();
  const Ranking ranking{config.metric, config.order};
  ChartSelection charts{patterns, ranking.metric, {&trial}};
  std::vector<History> histories = read_histories({&trial}, charts);

  std::string body = summary_tiles(trial, ranking);
  body += html::section("Curves", charts_html(histories, charts, ranking));
  body += html::section("Images", gallery_html(histories));
  body += html::section("Where the time went", attempts_timeline(trial) + attempts_table(trial));
  body += fmt::format(R"(<div class="columns">{}{}{}</div>)",
                      html::section("Checkpoints", checkpoints_table(trial)),
                      html::section("Params", params_table(trial.view.record.params)),
                      html::section("Latest values", latest_values_table(trial, charts)));
  const Path folder = trial.view.folder.lexically_normal();
  return html::page(
      fmt::format("{} / {}", folder.parent_path().filename().string(), folder.filename().string()),
      body);
}

}  // namespace baton::inspect
