#include "commands/experiment_status.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "reading/ranked_trials.hpp"

namespace baton::inspect {
namespace {

using detail::Json;

constexpr std::string_view kUnreadable = "unreadable";

Json json_of(const Path& folder, const std::vector<TrialEntry>& entries, const Ranking& ranking) {
  Json trials = Json::array();
  for (const TrialEntry& entry : entries) {
    trials.push_back(entry.summary ? json_of(*entry.summary)
                                   : Json{{"status", kUnreadable},
                                          {"error", entry.error},
                                          {"trial", entry.folder.filename().string()},
                                          {"path", absolute(entry.folder).string()}});
  }
  const ListedCheckpoint* best = best_of(entries, ranking);
  return {{"path", absolute(folder).string()},
          {"metric", ranking.metric.empty() ? Json{} : Json(ranking.metric)},
          {"order", ranking.order == Order::max ? "max" : "min"},
          {"best_checkpoint", best != nullptr ? Json(best->folder.string()) : Json{}},
          {"trials", trials}};
}

struct Columns {
  std::set<std::string> params{};
  std::vector<std::string> metrics{};
};

Row row_of(const TrialEntry& entry, const Columns& columns, const Ranking& ranking) {
  Row row{{entry.folder.filename().string()},
          status_cell(entry.summary ? entry.summary->status() : kUnreadable)};
  if (!entry.summary) {
    row.push_back(number_cell("-"));
    return row;
  }
  row.push_back(number_cell(std::to_string(entry.summary->iteration)));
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
  return row;
}

std::string best_text(const Path& folder, const std::vector<TrialEntry>& entries,
                      const Ranking& ranking) {
  if (ranking.metric.empty()) return "name a metric with --sort";
  const ListedCheckpoint* best = best_of(entries, ranking);
  if (best == nullptr) return fmt::format("none has a number for {}", ranking.metric);
  const Path as_given = folder / best->folder.lexically_relative(absolute(folder));
  return fmt::format("{} ({}: {})", as_given.string(), ranking_text(ranking.metric, ranking.order),
                     rounded_text(best->metrics.at(ranking.metric)));
}

void print_trials(const Path& folder, const std::vector<TrialEntry>& entries,
                  const Ranking& ranking) {
  constexpr std::size_t kMostOtherMetrics = 3;
  const auto [shared, differing] = split_params(entries);
  Columns columns{differing, metric_names(entries)};
  std::erase(columns.metrics, ranking.metric);
  columns.metrics.resize(std::min(columns.metrics.size(), kMostOtherMetrics));
  if (!ranking.metric.empty()) columns.metrics.push_back(ranking.metric);

  Row top{heading("trial"), heading("status"), number_heading("iteration")};
  for (const std::string& key : columns.params) top.push_back(number_heading(key));
  for (const std::string& key : columns.metrics) top.push_back(number_heading(key));
  if (!ranking.metric.empty()) top.push_back(number_heading("best saved"));
  std::vector<Row> rows{top};
  for (const TrialEntry& entry : entries) rows.push_back(row_of(entry, columns, ranking));
  print_table(rows);

  rows = {Row{}};
  if (!shared.empty()) rows.push_back({heading("shared params"), {pairs_text(shared)}});
  rows.push_back({heading("best checkpoint"), {best_text(folder, entries, ranking)}});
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

}  // namespace baton::inspect
