#include <fmt/core.h>

#include <algorithm>

#include "core/text.hpp"
#include "report/charts.hpp"
#include "report/gallery.hpp"
#include "report/html.hpp"
#include "report/pages.hpp"
#include "report/timeline.hpp"
#include "report/trial_tables.hpp"

namespace baton::inspect {
namespace {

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
  const std::string tiles =
      html::tiles({{"status", status_cell(trial.status()),
                    count_text(std::ssize(trial.view.record.attempts), "attempt")},
                   {"iteration",
                    {std::to_string(trial.iteration)},
                    trial.last_report_time ? detail::utc_time(*trial.last_report_time) : ""},
                   best_checkpoint_tile(trial, ranking),
                   {"goodput",
                    {fmt::format("{:.1f}%", 100 * trial.goodput())},
                    fmt::format("{} of kept training in {}", duration_text(trial.training.seconds),
                                duration_text(trial.wall_seconds))}});
  return trial.error().empty() ? tiles : tiles + html::warning(trial.error());
}

/// Of the metrics that have a chart, and of those that are text.
std::string latest_values_table(const TrialSummary& trial, const ChartSelection& charts) {
  std::vector<Row> rows{{heading("metric"), number_heading("iteration"), heading("value")}};
  std::size_t texts = 0;
  for (const auto& [key, latest] : trial.metrics) {
    const bool is_shown = std::holds_alternative<std::string>(latest.value)
                              ? charts.matches(key) && ++texts <= html::kMostRows
                              : std::ranges::count(charts.keys(), key) != 0;
    if (!is_shown) continue;
    rows.push_back(
        {{key}, number_cell(std::to_string(latest.iteration)), {rounded_text(latest.value)}});
  }
  return html::showing("first", html::kMostRows, texts, "metrics that are text") +
         html::table(rows);
}

}  // namespace

std::string trial_page(const TrialSummary& trial, const std::vector<std::string>& patterns) {
  const CheckpointConfig config = trial.view.record.ranking();
  const Ranking ranking{config.metric, config.order};
  ChartSelection charts{patterns, ranking.metric, {&trial}};
  std::vector<History> histories;
  histories.push_back(read_history(trial, charts));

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
