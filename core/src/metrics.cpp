#include <baton/error.hpp>
#include <baton/metrics.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/reduction.hpp"
#include "core/text.hpp"

namespace baton {
namespace {

constexpr std::size_t kLargestBlock = 32;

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
  last_.reserve(std::min(items.size(), kLargestBlock));
  for (const Item& item : items) {
    for (const auto& [key, value] : item.flat_) set(key, value);
  }
}

Metrics::Iterator Metrics::place_of(std::string_view key) const {
  if (empty() || last_.back().key < key) return end();
  const auto is_before = [key](const Block& one) { return one.back().key < key; };
  const auto number = static_cast<std::size_t>(std::ranges::partition_point(earlier_, is_before) -
                                               earlier_.begin());
  const Block& entries = block(number);
  const auto place = std::ranges::lower_bound(entries, key, std::less<>{}, &Entry::key);
  return {this, number, static_cast<std::size_t>(place - entries.begin())};
}

void Metrics::insert(Iterator place, Entry&& entry) {
  const std::int64_t count = size();
  const auto later = earlier_.begin() + static_cast<std::ptrdiff_t>(place.block_);
  Block& entries = later != earlier_.end() ? *later : last_;
  if (entries.size() < kLargestBlock) {
    if (entries.capacity() == 1) entries.reserve(12);  // Most reports then never move again.
    entries.insert(entries.begin() + static_cast<std::ptrdiff_t>(place.index_), std::move(entry));
  } else if (place == end()) {  // Keys that come in order leave full blocks behind.
    Block next;
    next.reserve(kLargestBlock);
    next.push_back(std::move(entry));
    earlier_.push_back(std::move(last_));
    last_ = std::move(next);
  } else {
    split(place.block_);
    insert(place_of(entry.key), std::move(entry));
  }
  size_ = count + 1;
}

void Metrics::split(std::size_t number) {
  Block room;
  room.reserve(kLargestBlock);
  const auto first =
      earlier_.insert(earlier_.begin() + static_cast<std::ptrdiff_t>(number), std::move(room));
  Block& second = first + 1 != earlier_.end() ? first[1] : last_;
  const auto middle = second.begin() + (kLargestBlock / 2);
  std::move(second.begin(), middle, std::back_inserter(*first));
  second.erase(second.begin(), middle);
}

void Metrics::set(std::string key, Value value) {
  check_key(key);
  const Iterator place = place_of(key);
  if (place != end() && place->key == key) {
    const_cast<Value&>(place->value) = std::move(value);  // This object is not const.
  } else {
    insert(place, {std::move(key), std::move(value)});
  }
}

void Metrics::set(const std::string& prefix, const Metrics& nested) {
  check_key(prefix);
  // A copy, since `nested` may be this object.
  for (auto& [key, value] : std::vector<Entry>(nested.begin(), nested.end())) {
    set(fmt::format("{}/{}", prefix, key), std::move(value));
  }
}

bool Metrics::contains(std::string_view key) const {
  const Iterator place = place_of(key);
  return place != end() && place->key == key;
}

const Metrics::Value& Metrics::at(std::string_view key) const {
  const Iterator place = place_of(key);
  if (place == end() || place->key != key) {
    throw Error(fmt::format("there is no metric {}; the keys are: {}", detail::quote(key),
                            detail::quote_list(detail::keys_of(*this))));
  }
  return place->value;
}

bool Metrics::operator==(const Metrics& other) const { return std::ranges::equal(*this, other); }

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
