#include <baton/error.hpp>
#include <baton/metrics.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/reduction.hpp"
#include "core/text.hpp"

namespace baton {
namespace {

template <typename Entries>
auto place_of(Entries& entries, std::string_view key) {
  return std::ranges::lower_bound(entries, key, std::less<>{}, &Metrics::Entry::key);
}

void check_key(std::string_view key) {
  if (key.empty()) throw Error("a metric's key is empty");
  if (!detail::is_utf8(key)) {
    throw Error(fmt::format("the metric key {} is not UTF-8", detail::quote(key)));
  }
}

}  // namespace

Reduced mean(double value, double weight) {
  if (!std::isfinite(weight) || weight < 0) {
    throw Error(fmt::format("baton::mean needs a finite weight of 0 or more, not {}", weight));
  }
  return {Reduced::Kind::mean, value, weight};
}

Reduced sum(double value) { return {Reduced::Kind::sum, value}; }
Reduced min(double value) { return {Reduced::Kind::min, value}; }
Reduced max(double value) { return {Reduced::Kind::max, value}; }

Metrics::Metrics(std::initializer_list<Item> items) {
  entries_.reserve(items.size());
  for (const Item& item : items) {
    for (const auto& [key, value] : item.flat_) set(key, value);
  }
}

void Metrics::set(std::string key, Value value) {
  check_key(key);
  if (entries_.capacity() == 1) entries_.reserve(12);  // Most reports then never move again.
  const bool is_last = entries_.empty() || entries_.back().key < key;
  const auto place = is_last ? entries_.end() : place_of(entries_, key);
  if (place != entries_.end() && place->key == key) {
    place->value = std::move(value);
  } else {
    entries_.insert(place, {std::move(key), std::move(value)});
  }
}

void Metrics::set(const std::string& prefix, const Metrics& nested) {
  check_key(prefix);
  // A copy, since `nested` may be this object.
  for (auto& [key, value] : std::vector{nested.entries_}) {
    set(fmt::format("{}/{}", prefix, key), std::move(value));
  }
}

bool Metrics::contains(std::string_view key) const {
  const auto place = place_of(entries_, key);
  return place != entries_.end() && place->key == key;
}

const Metrics::Value& Metrics::at(std::string_view key) const {
  const auto place = place_of(entries_, key);
  if (place == entries_.end() || place->key != key) {
    throw Error(fmt::format("there is no metric {}; the keys are: {}", detail::quote(key),
                            detail::quote_list(detail::keys_of(*this))));
  }
  return place->value;
}

double Metrics::number(std::string_view key) const {
  const Value& value = at(key);
  if (const auto* real = std::get_if<double>(&value)) return *real;
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<double>(*whole);
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? 1 : 0;
  if (const auto* share = std::get_if<Reduced>(&value)) return share->value;
  throw Error(fmt::format("the metric {} is the text {}, not a number", detail::quote(key),
                          detail::quote(std::get<std::string>(value))));
}

}  // namespace baton
