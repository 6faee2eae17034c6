#include "progress_parts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "core/quantities.hpp"
#include "core/text.hpp"
#include "meters.hpp"

namespace baton::detail {
namespace {

std::string progress_value(const Metrics& logs, const std::string& key) {
  const Metrics::Value& value = logs.at(key);
  if (const auto* text = std::get_if<std::string>(&value)) return '"' + progress_text(*text) + '"';
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? "true" : "false";
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return std::to_string(*whole);
  const double number = logs.number(key);
  if (std::isnan(number)) return "nan";
  // Trailing zeros stay, so that what follows does not jump about.
  const bool is_large = std::abs(number) >= 999.95 && std::abs(number) < 1e9;
  return is_large ? fmt::format("{:.0f}", number) : fmt::format("{:#.4g}", number);
}

ProgressPart metric_part(std::string_view name, const Metrics& logs, const std::string& key) {
  return {ProgressPart::Kind::metric,
          fmt::format("{} {}", progress_text(name), progress_value(logs, key))};
}

/// Adds them with the loss first, ranked for a bar that has no room for all.
void add_ranked(ProgressLine& line, ProgressLine metrics) {
  using Kind = ProgressPart::Kind;
  constexpr std::size_t kMetricsBeforeTimes = 3;
  std::ranges::stable_partition(
      metrics, [](const ProgressPart& part) { return part.text.starts_with("loss "); });
  for (std::size_t i = 0; i < metrics.size(); ++i) {
    if (i == 0) metrics[i].kind = Kind::main_metric;
    if (i >= kMetricsBeforeTimes) metrics[i].kind = Kind::further_metric;
  }
  std::ranges::move(metrics, std::back_inserter(line));
}

/// The prefix of a dataset's keys in the logs.
std::string sweep_prefix(const std::string& dataset) {
  return dataset == "train" ? "train/all/" : dataset + "/";
}

/// What lies between the two in `key`. Empty unless it has both.
std::string_view key_between(std::string_view key, std::string_view prefix,
                             std::string_view suffix) {
  if (!key.starts_with(prefix)) return {};
  key.remove_prefix(prefix.size());
  return key.ends_with(suffix) ? key.substr(0, key.size() - suffix.size()) : std::string_view{};
}

}  // namespace

std::string progress_text(std::string_view text) {
  constexpr std::size_t kLongest = 80;
  const std::string quoted = quote(text_prefix(text, kLongest));
  return quoted.substr(1, quoted.size() - 2) + (text.size() > kLongest ? "..." : "");
}

std::string format_step_time(std::chrono::duration<double> time) {
  if (time.count() < 0.9995e-3) return fmt::format("{:.0f}us", time.count() * 1e6);
  if (time.count() < 0.09995) return fmt::format("{:.1f}ms", time.count() * 1e3);
  if (time.count() < 0.9995) return fmt::format("{:.0f}ms", time.count() * 1e3);
  return format_duration(time);
}

std::string epoch_label(const Position& position) {
  const std::int64_t epoch = position.epoch + 1;
  if (position.total_steps == endless || position.steps_per_epoch < 1) {
    return fmt::format("epoch {}", epoch);
  }
  // Counted from here, since earlier epochs may have had another length.
  const std::int64_t later_steps = position.total_steps - position.step -
                                   (steps_of_this_epoch(position) - position.step_in_epoch);
  const std::int64_t later = later_steps > 0 ? (later_steps - 1) / position.steps_per_epoch + 1 : 0;
  return fmt::format("epoch {}/{}", epoch, epoch + later);
}

std::int64_t steps_of_this_epoch(const Position& position) {
  const std::int64_t left = std::min(position.steps_per_epoch - position.step_in_epoch,
                                     position.total_steps - position.step);
  return position.step_in_epoch + std::max<std::int64_t>(left, 0);
}

void add_step_metrics(ProgressLine& line, const Metrics& logs) {
  ProgressLine metrics;
  for (const auto& [key, value] : logs) {
    const std::string_view name = key_between(key, "train/", "");
    const bool is_derived = (key.ends_with("/window") || key.ends_with("/epoch")) &&
                            logs.contains(key.substr(0, key.rfind('/')));
    if (name.empty() || is_derived || name.starts_with("all/")) continue;
    const std::string windowed = key + "/window";
    metrics.push_back(metric_part(name, logs, logs.contains(windowed) ? windowed : key));
  }
  add_ranked(line, std::move(metrics));
}

void add_batch_metrics(ProgressLine& line, const Metrics& logs, const std::string& dataset) {
  ProgressLine metrics;
  for (const auto& [key, value] : logs) {
    const std::string_view name = key_between(key, sweep_prefix(dataset), "/batch");
    if (!name.empty()) metrics.push_back(metric_part(name, logs, key));
  }
  add_ranked(line, std::move(metrics));
}

void add_epoch_metrics(ProgressLine& line, const Metrics& logs) {
  for (const auto& [key, value] : logs) {
    const std::string_view name = key_between(key, "train/", "/epoch");
    if (!name.empty()) line.push_back(metric_part(fmt::format("train/{}", name), logs, key));
  }
}

void add_sweep_metrics(ProgressLine& line, const Metrics& logs, const std::vector<Sweep>& sweeps) {
  for (const auto& entry : logs) {
    const auto has_it = [&](const Sweep& sweep) {
      return entry.key.starts_with(sweep_prefix(sweep.dataset));
    };
    if (std::ranges::any_of(sweeps, has_it)) {
      line.push_back(metric_part(entry.key, logs, entry.key));
    }
  }
}

void add_learning_rates(ProgressLine& line, const Metrics& logs) {
  for (const auto& [key, value] : logs) {
    if (!is_within(key, "lr") || !std::holds_alternative<double>(value)) continue;
    line.push_back({ProgressPart::Kind::learning_rate,
                    fmt::format("{} {:.3g}", progress_text(key), std::get<double>(value))});
  }
}

}  // namespace baton::detail
