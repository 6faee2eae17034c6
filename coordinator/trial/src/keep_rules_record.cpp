// The keep rules as run.json has them.

#include "keep_rules_record.hpp"

#include <algorithm>

#include "checkpoint/retention.hpp"

namespace baton::detail {
namespace {

Metrics describe_rules(const CheckpointConfig& config) {
  Metrics rules{{"metric", config.metric}};
  if (const auto order = order_of(config.metric, config.order)) {
    rules.set("order", order == Order::min ? "min" : "max");
  }
  // "All" is a number only where an unset `keep` would mean something else.
  const bool has_other = config.keep_last || config.archive_every || config.earliest_good_tolerance;
  if (config.keep && (has_other || *config.keep != kKeepAll))
    rules.set("keep", std::int64_t{*config.keep});
  if (config.keep_last) rules.set("keep_last", std::int64_t{*config.keep_last});
  if (config.archive_every) rules.set("archive_every", std::int64_t{*config.archive_every});
  if (config.earliest_good_tolerance)
    rules.set("earliest_good_tolerance", *config.earliest_good_tolerance);
  return rules;
}

void set_rule(CheckpointConfig& config, const std::string& name, const Metrics::Value& value) {
  if (const auto* count = std::get_if<std::int64_t>(&value); count != nullptr && *count > 0) {
    if (name == "keep") config.keep = *count;
    if (name == "keep_last") config.keep_last = *count;
    if (name == "archive_every") config.archive_every = *count;
  }
  if (const auto* text = std::get_if<std::string>(&value)) {
    if (name == "metric") config.metric = *text;
    if (name == "order") config.order = *text == "min" ? Order::min : Order::max;
  }
  const auto* real = std::get_if<double>(&value);
  if (real != nullptr && name == "earliest_good_tolerance") config.earliest_good_tolerance = *real;
  if (name == "export_best") config.export_best = value == Metrics::Value{true};
}

CheckpointConfig rules_under(const std::string& prefix, const Metrics& settings) {
  CheckpointConfig config;
  for (const auto& [key, value] : settings) {
    if (key.starts_with(prefix)) set_rule(config, key.substr(prefix.size()), value);
  }
  return config;
}

}  // namespace

CheckpointConfig RunRecord::ranking() const { return rules_under("checkpoints/", settings); }

void settle_keep_rules(const RunRecord& earlier, const std::vector<std::string>& set_from_outside,
                       CheckpointConfig& config, Metrics& settings) {
  Metrics now = describe_rules(config);
  now.set("keep", best_to_keep(config));
  Metrics carried;
  for (const std::string rule :
       {"keep", "keep_last", "archive_every", "earliest_good_tolerance", "metric", "order"}) {
    const std::string key = "remembered/" + rule;
    if (std::ranges::count(set_from_outside, "checkpoints." + rule) != 0) {
      if (now.contains(rule)) settings.set(key, now.at(rule));
    } else if (earlier.settings.contains(key)) {
      settings.set(key, earlier.settings.at(key));
      carried.set(rule, earlier.settings.at(key));
    }
  }
  if (!carried.empty()) config = widen(config, rules_under("", carried));
  for (const auto& [rule, value] : describe_rules(config))
    settings.set("checkpoints/" + rule, value);
}

std::optional<CheckpointConfig> adopted_rules(const RunRecord& earlier) {
  if (!earlier.settings.contains("adopted/metric")) return std::nullopt;
  return rules_under("adopted/", earlier.settings);
}

CheckpointConfig adopt_rules(CheckpointConfig own, const CheckpointConfig& adopted,
                             Metrics& settings) {
  CheckpointConfig other = adopted;
  if (other.metric.empty()) other.order.reset();  // The record has one even then.
  if (!own.keep && best_to_keep(own) == kKeepAll) {
    own.keep = other.keep;
    own.keep_last = other.keep_last;
    if (own.metric.empty()) own.metric = other.metric;
    if (own.metric == other.metric && !own.order) own.order = other.order;
  }
  own = widen(std::move(own), other);

  const Metrics given = describe_rules(other);
  const Metrics in_force = describe_rules(own);
  Metrics renewed;
  for (const auto& [key, value] : settings) {
    const bool is_rule = key == "checkpoints/keep" || key == "checkpoints/keep_last" ||
                         key == "checkpoints/order" || key.starts_with("adopted/");
    if (!is_rule) renewed.set(key, value);
  }
  for (const auto& [rule, value] : given) renewed.set("adopted/" + rule, value);
  for (const auto& [rule, value] : in_force) renewed.set("checkpoints/" + rule, value);
  settings = std::move(renewed);
  return own;
}

}  // namespace baton::detail
