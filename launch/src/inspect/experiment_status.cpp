#include "launch/src/inspect/experiment_status.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>
#include <thread>

#include "coordinator/src/trial/checkpoint_manager.hpp"
#include "core/src/text.hpp"
#include "launch/src/inspect/trial_report.hpp"

namespace baton::launch {
namespace {

using detail::Json;

constexpr std::string_view kUnreadable = "unreadable";
constexpr double kNoScore = std::numeric_limits<double>::quiet_NaN();

struct Entry {
  Path folder{};
  std::optional<TrialReport> report{};
  std::string fault{};  ///< Why it has no report.
};

struct Ranking {
  std::string metric{};  ///< Empty if there is none to go by.
  Order order = Order::max;

  /// Less is better, and NaN is last.
  [[nodiscard]] std::pair<bool, double> key(double score) const {
    if (std::isnan(score)) return {true, 0};
    return {false, order == Order::max ? -score : score};
  }
};

/// On many threads, because each trial may have to wait for a heartbeat from another host.
std::vector<Entry> read_trials(const std::vector<Path>& folders) {
  constexpr std::size_t kMostThreads = 500;  // Each holds a file open, of the usual 1024.
  std::vector<Entry> entries(folders.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < folders.size(); i = next++) {
      entries[i].folder = folders[i];
      try {
        entries[i].report = report_on(folders[i]);
      } catch (const std::exception& error) {
        entries[i].fault = error.what();
      }
    }
  };
  std::vector<std::jthread> threads;
  while (threads.size() + 1 < std::min(folders.size(), kMostThreads)) {
    try {
      threads.emplace_back(work);
    } catch (const std::system_error&) {
      break;  // A login node may allow few.
    }
  }
  work();
  threads.clear();
  return entries;
}

std::vector<std::string> metric_names(const std::vector<Entry>& entries) {
  std::set<std::string> names;
  for (const Entry& entry : entries) {
    if (!entry.report) continue;
    for (const auto& [name, reading] : entry.report->metrics) names.insert(name);
  }
  return {names.begin(), names.end()};
}

Ranking choose_ranking(const std::vector<Entry>& entries, const StatusOptions& options) {
  std::set<std::pair<std::string, Order>> own;
  for (const Entry& entry : entries) {
    const auto config = entry.report ? entry.report->view.record.ranking() : CheckpointConfig{};
    if (!config.metric.empty() && (options.sort.empty() || options.sort == config.metric)) {
      own.emplace(config.metric, config.order);
    }
  }
  Ranking ranking{options.sort};
  if (own.size() == 1) ranking = {own.begin()->first, own.begin()->second};
  ranking.order = options.order.value_or(ranking.order);
  if (ranking.metric.empty() && options.order) {
    throw Refusal("--order needs --sort here: the trials share no metric to rank by.");
  }
  const std::vector<std::string> names = metric_names(entries);
  if (own.empty() && !options.sort.empty() && std::ranges::count(names, options.sort) == 0) {
    const std::string near = detail::nearest_name(options.sort, names);
    throw Refusal(fmt::format("no trial has the metric {}. {}", detail::quote(options.sort),
                              near.empty() ? "Theirs are: " + detail::quote_list(names) + "."
                                           : "Did you mean " + detail::quote(near) + "?"));
  }
  return ranking;
}

double latest_score(const Entry& entry, const std::string& metric) {
  if (!entry.report || !entry.report->metrics.contains(metric)) return kNoScore;
  return detail::score_in({{metric, entry.report->metrics.at(metric).value}}, metric);
}

/// Null unless it has a score.
const ListedCheckpoint* best_of(const Entry& entry, const Ranking& ranking) {
  if (!entry.report) return nullptr;
  const ListedCheckpoint* best = entry.report->checkpoints.best(ranking.metric, ranking.order);
  const bool has_score =
      best != nullptr && !std::isnan(detail::score_in(best->metrics, ranking.metric));
  return has_score ? best : nullptr;
}

/// A tie goes to the trial that is listed first.
const ListedCheckpoint* best_of(const std::vector<Entry>& entries, const Ranking& ranking) {
  const auto key = [&](const ListedCheckpoint* checkpoint) {
    return ranking.key(checkpoint != nullptr ? detail::score_in(checkpoint->metrics, ranking.metric)
                                             : kNoScore);
  };
  const ListedCheckpoint* best = nullptr;
  for (const Entry& entry : entries)
    best = std::ranges::min(best, best_of(entry, ranking), {}, key);
  return best;
}

Json json_of(const Path& folder, const std::vector<Entry>& entries, const Ranking& ranking) {
  Json trials = Json::array();
  for (const Entry& entry : entries) {
    trials.push_back(entry.report ? json_of(*entry.report)
                                  : Json{{"status", kUnreadable},
                                         {"error", entry.fault},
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

/// The params that all trials have alike, and the names of the others.
std::pair<Metrics, std::set<std::string>> split_params(const std::vector<Entry>& entries) {
  std::map<std::string, std::vector<std::string>> values;
  std::size_t trials = 0;
  for (const Entry& entry : entries) {
    if (!entry.report) continue;
    ++trials;
    for (const auto& [key, value] : entry.report->view.record.params) {
      values[key].push_back(exact_text(value));
    }
  }
  Metrics shared;
  std::set<std::string> differing;
  for (const auto& [key, texts] : values) {
    if (texts == std::vector(trials, texts.front())) {
      shared.set(key, texts.front());
    } else {
      differing.insert(key);
    }
  }
  return {shared, differing};
}

struct Columns {
  std::set<std::string> params{};
  std::vector<std::string> metrics{};
};

Row row_of(const Entry& entry, const Columns& columns, const Ranking& ranking) {
  Row row{{entry.folder.filename().string()},
          status_cell(entry.report ? entry.report->status() : kUnreadable)};
  if (!entry.report) {
    row.push_back(number_cell("-"));
    return row;
  }
  row.push_back(number_cell(std::to_string(entry.report->iteration)));
  const Metrics& params = entry.report->view.record.params;
  for (const std::string& key : columns.params) {
    row.push_back(number_cell(params.contains(key) ? exact_text(params.at(key)) : "-"));
  }
  const auto& metrics = entry.report->metrics;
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

std::string best_text(const Path& folder, const std::vector<Entry>& entries,
                      const Ranking& ranking) {
  if (ranking.metric.empty()) return "name a metric with --sort";
  const ListedCheckpoint* best = best_of(entries, ranking);
  if (best == nullptr) return fmt::format("none has a number for {}", ranking.metric);
  const Path as_given = folder / best->folder.lexically_relative(absolute(folder));
  return fmt::format("{} ({}: {})", as_given.string(), ranking_text(ranking.metric, ranking.order),
                     rounded_text(best->metrics.at(ranking.metric)));
}

void print_trials(const Path& folder, const std::vector<Entry>& entries, const Ranking& ranking) {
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
  for (const Entry& entry : entries) rows.push_back(row_of(entry, columns, ranking));
  print_table(rows);

  rows = {Row{}};
  if (!shared.empty()) rows.push_back({heading("shared params"), {pairs_text(shared)}});
  rows.push_back({heading("best checkpoint"), {best_text(folder, entries, ranking)}});
  print_table(rows);
}

}  // namespace

std::string ranking_text(const std::string& metric, Order order) {
  return fmt::format("{} {}", order == Order::max ? "highest" : "lowest", metric);
}

void show_experiment(const Target& experiment, const StatusOptions& options) {
  std::vector<Entry> entries = read_trials(experiment.trials);
  for (const Entry& entry : entries) {
    if (!entry.report) say(Style::warning, entry.fault);
  }
  const Ranking ranking = choose_ranking(entries, options);
  std::ranges::stable_sort(entries, {}, [&](const Entry& entry) {
    return ranking.key(latest_score(entry, ranking.metric));
  });
  if (options.json) {
    print_json(json_of(experiment.folder, entries, ranking));
  } else {
    print_trials(experiment.folder, entries, ranking);
  }
}

}  // namespace baton::launch
