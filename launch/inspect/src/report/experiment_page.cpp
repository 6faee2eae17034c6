#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>

#include "report/html.hpp"
#include "report/sections.hpp"

namespace baton::inspect {
namespace {

constexpr std::size_t kMostTrialRows = 1000;
constexpr std::size_t kMostParamColumns = 20;
constexpr std::size_t kMostMetricColumns = 4;

std::string experiment_summary(const RankedTrials& trials) {
  const auto& [entries, ranking] = trials;
  std::map<std::string_view, int> statuses;
  std::int64_t attempts = 0;
  double kept = 0;
  double wall = 0;
  for (const TrialEntry& entry : entries) {
    ++statuses[entry.summary ? entry.summary->status() : "unreadable"];
    if (!entry.summary) continue;
    attempts += std::ssize(entry.summary->view.record.attempts);
    kept += entry.summary->training.seconds;
    wall += entry.summary->wall_seconds;
  }
  std::vector<std::string> counts;
  counts.reserve(statuses.size());
  for (const auto& [status, count] : statuses)
    counts.push_back(fmt::format("{} {}", count, status));

  std::vector<html::Tile> tiles{
      {"trials", {std::to_string(entries.size())}, fmt::format("{}", fmt::join(counts, ", "))}};
  if (const ListedCheckpoint* best = best_of(entries, ranking)) {
    tiles.push_back(
        {ranking_text(ranking.metric, ranking.order),
         {rounded_text(best->metrics.at(ranking.metric))},
         fmt::format("{}, {}", best->folder.parent_path().parent_path().filename().string(),
                     best->folder.filename().string())});
  }
  tiles.push_back({"goodput",
                   {fmt::format("{:.1f}%", wall > 0 ? 100 * kept / wall : 0)},
                   "over " + count_text(attempts, "attempt")});
  return html::tiles(tiles);
}

std::string unreadable_trials(const std::vector<TrialEntry>& entries) {
  std::string out;
  std::size_t count = 0;
  for (const std::string& problem : reading_problems(entries)) {
    if (++count <= html::kMostRows) out += html::warning(problem);
  }
  return out + html::showing("first", html::kMostRows, count, "unreadable trials");
}

struct ComparedKeys {
  LeadingColumns leading;
  std::vector<std::string> params{};
  std::vector<std::string> metrics{};
};

Row comparison_row(const TrialEntry& entry, const ComparedKeys& keys, const Ranking& ranking,
                   const ListedCheckpoint* best_of_all) {
  Row row = keys.leading.of(entry);
  if (!entry.summary) return row;
  const TrialSummary& trial = *entry.summary;
  row.push_back(number_cell(fmt::format("{:.1f}%", 100 * trial.goodput())));
  const Metrics& params = trial.view.record.params;
  for (const std::string& key : keys.params) {
    row.push_back(number_cell(params.contains(key) ? exact_text(params.at(key)) : "-"));
  }
  for (const std::string& key : keys.metrics) {
    row.push_back(
        number_cell(trial.metrics.contains(key) ? rounded_text(trial.metrics.at(key).value) : "-"));
  }
  if (ranking.metric.empty()) return row;
  const ListedCheckpoint* best = best_of(entry, ranking);
  const std::string score = best != nullptr ? rounded_text(best->metrics.at(ranking.metric)) : "-";
  row.push_back(best != nullptr && best == best_of_all ? number_heading("★ " + score)
                                                       : number_cell(score));
  return row;
}

std::string comparison_table(const RankedTrials& trials, const std::set<std::string>& differing,
                             const ChartSelection& charts) {
  const auto& [entries, ranking] = trials;
  ComparedKeys keys{LeadingColumns{entries}, {differing.begin(), differing.end()}, charts.keys()};
  keys.params.resize(std::min(keys.params.size(), kMostParamColumns));
  // A key without a prefix is often a counter, such as the Trainer's "step".
  std::erase(keys.metrics, ranking.metric);
  std::erase(keys.metrics, keys.leading.axis());
  std::ranges::stable_partition(keys.metrics,
                                [](const auto& key) { return !group_of(key).empty(); });
  keys.metrics.resize(std::min(keys.metrics.size(), kMostMetricColumns - 1));
  if (!ranking.metric.empty()) keys.metrics.push_back(ranking.metric);

  Row top = keys.leading.headings();
  top.push_back(number_heading("goodput"));
  for (const std::string& key : keys.params) top.push_back(number_heading(key));
  for (const std::string& key : keys.metrics) top.push_back(number_heading(key));
  if (!ranking.metric.empty()) top.push_back(number_heading("best saved"));
  std::vector<Row> rows{top};
  const ListedCheckpoint* best = best_of(entries, ranking);
  for (const auto& entry : std::span{entries}.first(std::min(entries.size(), kMostTrialRows))) {
    rows.push_back(comparison_row(entry, keys, ranking, best));
  }
  return html::showing("first", kMostTrialRows, entries.size(), "trials") +
         html::showing("first", kMostParamColumns, differing.size(), "params that differ") +
         html::table(rows);
}

std::string folded_trial(const TrialSummary& trial) {
  return fmt::format("<details><summary>{}</summary>\n{}{}{}</details>\n",
                     html::isolate(trial.view.folder.filename().string()), attempts_timeline(trial),
                     attempts_table(trial), checkpoints_table(trial));
}

}  // namespace

std::string experiment_page(const Path& folder, const RankedTrials& trials,
                            const std::vector<std::string>& patterns) {
  std::vector<const TrialSummary*> drawn;
  for (const TrialEntry& entry : trials.entries) {
    if (entry.summary) drawn.push_back(&*entry.summary);
  }
  const std::string only_drawn = html::showing("first", kMostTrialsDrawn, drawn.size(), "trials");
  drawn.resize(std::min(drawn.size(), kMostTrialsDrawn));

  ChartSelection charts{patterns, trials.ranking.metric, drawn};
  std::vector<History> histories = read_histories(drawn, charts);
  std::string folded;
  for (const TrialSummary* trial : drawn) folded += folded_trial(*trial);
  const auto [shared, differing] = split_params(trials.entries);
  const auto of_drawn = [&](std::string_view title, const std::string& content) {
    return html::section(title, content.empty() ? "" : only_drawn + content);
  };

  std::string body = experiment_summary(trials) + unreadable_trials(trials.entries);
  body += html::section("Trials", comparison_table(trials, differing, charts));
  body += of_drawn("Curves", charts_html(histories, charts, trials.ranking));
  body += of_drawn("Images", gallery_html(histories));
  body += of_drawn("Where the time went", trials_timeline(drawn));
  body += of_drawn("Attempts and checkpoints", folded);
  body += fmt::format(R"(<div class="columns">{}</div>)",
                      html::section("Shared params", params_table(shared)));
  return html::page(folder.filename().string(), body);
}

}  // namespace baton::inspect
