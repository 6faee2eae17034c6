#include "report/trial_tables.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "report/html.hpp"

namespace baton::inspect {
namespace {

std::string place_text(const detail::AttemptRecord& attempt) {
  std::string text = attempt.hosts.empty() ? "" : attempt.hosts.front();
  if (attempt.hosts.size() > 1) text += fmt::format(" and {} more", attempt.hosts.size() - 1);
  if (!attempt.job.empty()) text += ", job " + attempt.job;
  return text;
}

Row checkpoint_row(const ListedCheckpoint& checkpoint, const std::string& metric, Cell mark) {
  Row row{{checkpoint.folder.filename().string(), mark.style}};
  if (!metric.empty()) row.push_back(metric_cell(checkpoint.metrics, metric));
  row.push_back(std::move(mark));
  return row;
}

}  // namespace

std::string attempts_table(const TrialSummary& trial) {
  const std::span attempts{trial.view.record.attempts};
  const auto shown = attempts.last(std::min(attempts.size(), html::kMostRows));
  constexpr int kPlaceColumn = 4;  // After "ranks".
  std::vector<Row> rows = attempt_rows(shown);
  for (std::size_t i = 0; Row & row : rows) {
    row.insert(row.begin() + kPlaceColumn, i == 0 ? heading("on") : Cell{place_text(shown[i - 1])});
    ++i;
  }
  return html::showing("last", html::kMostRows, attempts.size(), "attempts") + html::table(rows);
}

std::string checkpoints_table(const TrialSummary& trial) {
  const auto& [readable, unreadable] = trial.checkpoints;
  const CheckpointConfig ranking = trial.view.record.ranking();
  const ListedCheckpoint* best = trial.checkpoints.best(ranking.metric, ranking.order);
  std::vector<Row> rows{{heading("checkpoint")}};
  if (!ranking.metric.empty()) rows[0].push_back(number_heading(ranking.metric));
  rows[0].push_back(heading(""));
  for (std::size_t i = 0; i < readable.size(); ++i) {
    const bool is_latest = i + 1 == readable.size();
    if (&readable[i] == best) {
      rows.push_back(checkpoint_row(
          *best, ranking.metric, {is_latest ? "★ best, latest" : "★ best", detail::Style::bold}));
    } else if (i + html::kMostRows >= readable.size()) {
      rows.push_back(checkpoint_row(readable[i], ranking.metric, {is_latest ? "latest" : ""}));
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

}  // namespace baton::inspect
