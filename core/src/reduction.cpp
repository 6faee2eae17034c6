#include "core/reduction.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.hpp"

namespace baton::detail {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// Metrics hands out only const entries, to guard the order of its keys. Changing a value of one
/// that is not const leaves that alone, and saves a search for each metric of each report.
Metrics::Value& mutable_value(const Metrics::Value& value) {
  return const_cast<Metrics::Value&>(value);
}

const Reduced* find_reduced(const Metrics& metrics, const std::string& key) {
  return metrics.contains(key) ? std::get_if<Reduced>(&metrics.at(key)) : nullptr;
}

std::string describe_reduction(const Metrics& metrics, const std::string& key) {
  constexpr std::array kNames{"mean", "sum", "min", "max"};
  const Reduced* share = find_reduced(metrics, key);
  if (share == nullptr) return "does not reduce it";
  return fmt::format("reports its {}", kNames.at(static_cast<std::size_t>(share->kind)));
}

}  // namespace

Reduced combine(const Reduced& a, const Reduced& b) {
  if (a.weight == 0) return b;
  if (b.weight == 0) return a;
  if (std::isnan(a.value) || std::isnan(b.value)) return {a.kind, kNaN, a.weight};
  switch (a.kind) {
    case Reduced::Kind::sum:
      return sum(a.value + b.value);
    case Reduced::Kind::min:
      return min(std::min(a.value, b.value));
    case Reduced::Kind::max:
      return max(std::max(a.value, b.value));
    case Reduced::Kind::mean:
      break;
  }
  // The wider type keeps the products from overflowing, and the mean of equal values exact.
  using Wide = long double;
  const Wide total = (Wide{a.value} * a.weight) + (Wide{b.value} * b.weight);
  return {a.kind, static_cast<double>(total / (Wide{a.weight} + b.weight)), a.weight + b.weight};
}

std::vector<std::string> keys_of(const Metrics& metrics) {
  std::vector<std::string> keys;
  for (const auto& entry : metrics) keys.push_back(entry.key);
  return keys;
}

Metrics reduced_entries(const Metrics& metrics) {
  Metrics reduced;
  for (const auto& [key, value] : metrics) {
    if (std::holds_alternative<Reduced>(value)) reduced.set(key, value);
  }
  return reduced;
}

void merge_reduced(Metrics& ours, int our_rank, const Metrics& theirs, int their_rank) {
  const auto disagreement = [&](const std::string& key) {
    return Refusal(fmt::format(
        "ranks disagree on the metric {}: rank {} {}, but rank {} {}. Every rank must name the "
        "same reduced keys; one with nothing to add can pass baton::mean(0, 0).",
        quote(key), our_rank, describe_reduction(ours, key), their_rank,
        describe_reduction(theirs, key)));
  };
  auto other = theirs.begin();
  for (const auto& [key, value] : ours) {
    const auto* share = std::get_if<Reduced>(&value);
    if (share == nullptr) continue;
    if (other == theirs.end()) throw disagreement(key);
    if (other->key != key) throw disagreement(std::min(key, other->key));
    const auto& their_share = std::get<Reduced>(other->value);
    if (their_share.kind != share->kind) throw disagreement(key);
    mutable_value(value) = combine(*share, their_share);
    ++other;
  }
  if (other != theirs.end()) throw disagreement(other->key);
}

Metrics resolve(Metrics metrics) {
  for (const auto& [key, value] : metrics) {
    if (const auto* share = std::get_if<Reduced>(&value)) {
      mutable_value(value) = share->weight == 0 ? kNaN : double{share->value};
    }
  }
  return metrics;
}

}  // namespace baton::detail
