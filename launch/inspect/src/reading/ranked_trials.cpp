#include "reading/ranked_trials.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <iterator>
#include <limits>
#include <system_error>
#include <thread>

#include "core/text.hpp"
#include "trial/trial_view.hpp"

namespace baton::inspect {
namespace {

constexpr double kNoScore = std::numeric_limits<double>::quiet_NaN();

/// Each may have two files open. With too many, reads would fail that say nothing of their trial.
std::size_t most_readers() {
  constexpr rlim_t kMost = 500;
  constexpr rlim_t kSpare = 8;
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return 1;
  std::error_code ignored;
  const std::filesystem::directory_iterator open{"/proc/self/fd", ignored};
  const rlim_t taken = static_cast<rlim_t>(std::distance(begin(open), end(open))) + kSpare;
  return limit.rlim_cur > taken ? std::min((limit.rlim_cur - taken) / 2, kMost) : 1;
}

/// On many threads, because each trial may have to wait for a heartbeat from another host.
std::vector<TrialEntry> read_trials(const std::vector<Path>& folders) {
  const std::size_t readers = std::min(folders.size(), most_readers());
  std::vector<TrialEntry> entries(folders.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < folders.size(); i = next++) {
      entries[i].folder = folders[i];
      try {
        entries[i].summary = summarize_trial(folders[i]);
      } catch (const std::exception& error) {
        entries[i].error = error.what();
      }
    }
  };
  std::vector<std::jthread> threads;
  while (threads.size() + 1 < readers) {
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

Ranking choose_ranking(const std::vector<TrialEntry>& entries, const std::string& sort,
                       std::optional<Order> order) {
  std::set<std::pair<std::string, std::optional<Order>>> own;
  for (const TrialEntry& entry : entries) {
    const auto config = entry.summary ? entry.summary->view.record.ranking() : CheckpointConfig{};
    if (!config.metric.empty() && (sort.empty() || sort == config.metric)) {
      own.emplace(config.metric, config.order);
    }
  }
  Ranking ranking{sort};
  if (own.size() == 1) ranking = {own.begin()->first, own.begin()->second};
  if (order) ranking.order = order;
  if (ranking.metric.empty() && order) {
    throw Refusal("--order needs --sort here: the trials share no metric to rank by.");
  }
  const std::vector<std::string> names = metric_names(entries);
  if (own.empty() && !sort.empty() && std::ranges::count(names, sort) == 0) {
    const std::string near = detail::nearest_name(sort, names);
    throw Refusal(fmt::format("no trial has the metric {}. {}", detail::quote(sort),
                              near.empty() ? "Theirs are: " + detail::quote_list(names) + "."
                                           : "Did you mean " + detail::quote(near) + "?"));
  }
  // Without --sort, trials whose metric has no known order are listed by name.
  if (sort.empty() && !detail::order_of(ranking.metric, ranking.order)) ranking = {};
  ranking.order = detail::require_order(ranking.metric, ranking.order, "--order");
  return ranking;
}

double latest_score(const TrialEntry& entry, const std::string& metric) {
  if (!entry.summary || !entry.summary->metrics.contains(metric)) return kNoScore;
  return detail::score_in({{metric, entry.summary->metrics.at(metric).value}}, metric);
}

}  // namespace

std::pair<bool, double> Ranking::key(double score) const {
  if (std::isnan(score)) return {true, 0};
  return {false, order == Order::max ? -score : score};
}

RankedTrials rank_trials(const Target& experiment, const std::string& sort,
                         std::optional<Order> order) {
  std::vector<TrialEntry> entries = read_trials(experiment.trials);
  for (const std::string& problem : reading_problems(entries)) {
    detail::say(detail::Style::warning, problem);
  }
  const Ranking ranking = choose_ranking(entries, sort, order);
  std::ranges::stable_sort(entries, {}, [&](const TrialEntry& entry) {
    return ranking.key(latest_score(entry, ranking.metric));
  });
  return {std::move(entries), ranking};
}

std::vector<std::string> reading_problems(const std::vector<TrialEntry>& entries) {
  std::vector<std::string> problems;
  for (const TrialEntry& entry : entries) {
    if (!entry.summary) {
      problems.push_back(entry.error);
    } else if (const auto& unreadable = entry.summary->checkpoints.unreadable;
               !unreadable.empty()) {
      problems.push_back(fmt::format("{} is ranked without {}: {}", entry.folder.string(),
                                     count_text(std::ssize(unreadable), "unreadable checkpoint"),
                                     unreadable.back().error));
    }
  }
  return problems;
}

void refuse_ranking_options(const Path& trial_dir, const std::string& sort,
                            std::optional<Order> order) {
  if (sort.empty() && !order) return;
  throw Refusal(fmt::format("--sort and --order are for an experiment, but {} is a trial.",
                            trial_dir.string()));
}

std::string ranking_text(const std::string& metric, std::optional<Order> order) {
  return fmt::format("{} {}", order == Order::max ? "highest" : "lowest", metric);
}

LeadingColumns::LeadingColumns(const std::vector<TrialEntry>& entries) {
  for (const TrialEntry& entry : entries) {
    if (!entry.summary) continue;
    has_steps_ = has_steps_ || entry.summary->has_steps();
    has_parents_ = has_parents_ || entry.summary->view.record.parent.has_value();
  }
}

Row LeadingColumns::headings() const {
  Row row{heading("trial"), heading("status"), number_heading(axis())};
  if (has_parents_) row.push_back(heading("parent"));
  return row;
}

Row LeadingColumns::of(const TrialEntry& entry) const {
  const Cell name{entry.folder.filename().string()};
  if (!entry.summary) return {name, status_cell("unreadable"), number_cell("-")};
  const TrialSummary& trial = *entry.summary;
  const bool is_odd = has_steps_ && !trial.has_steps() && trial.iteration > 0;
  Row row{name, status_cell(trial.status()),
          number_cell((is_odd ? "iteration " : "") + trial.on_axis(trial.iteration, trial.step))};
  const auto& parent = trial.view.record.parent;
  if (has_parents_) row.push_back({parent ? parent_text(*parent) : "-"});
  return row;
}

std::vector<std::string> metric_names(const std::vector<TrialEntry>& entries) {
  std::set<std::string> names;
  for (const TrialEntry& entry : entries) {
    if (!entry.summary) continue;
    for (const auto& [name, latest] : entry.summary->metrics) names.insert(name);
  }
  return {names.begin(), names.end()};
}

const ListedCheckpoint* best_of(const TrialEntry& entry, const Ranking& ranking) {
  if (!entry.summary) return nullptr;
  const ListedCheckpoint* best = entry.summary->checkpoints.best(ranking.metric, ranking.order);
  const bool has_score =
      best != nullptr && !std::isnan(detail::score_in(best->metrics, ranking.metric));
  return has_score ? best : nullptr;
}

const ListedCheckpoint* best_of(const std::vector<TrialEntry>& entries, const Ranking& ranking) {
  const auto key = [&](const ListedCheckpoint* checkpoint) {
    return ranking.key(checkpoint != nullptr ? detail::score_in(checkpoint->metrics, ranking.metric)
                                             : kNoScore);
  };
  const ListedCheckpoint* best = nullptr;
  for (const TrialEntry& entry : entries)
    best = std::ranges::min(best, best_of(entry, ranking), {}, key);
  return best;
}

std::pair<Metrics, std::set<std::string>> split_params(const std::vector<TrialEntry>& entries) {
  std::map<std::string, std::vector<std::string>> values;
  std::size_t trials = 0;
  for (const TrialEntry& entry : entries) {
    if (!entry.summary) continue;
    ++trials;
    for (const auto& [key, value] : entry.summary->view.record.params) {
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

}  // namespace baton::inspect
