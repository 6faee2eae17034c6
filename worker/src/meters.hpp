#pragma once

// From what steps return to what the logs show. A "tally" is a Metrics whose numbers are all
// Reduced, so that it can be combined with others over ranks and over time.

#include <baton/metrics.hpp>
#include <baton/trainer.hpp>

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"

namespace baton::detail {

/// A step's result as a tally, in which a plain number is a mean over `samples`.
Metrics as_tally(const Metrics& result, std::int64_t samples);

/// Text and booleans take the newer value. Throws Refusal if a key's kind of reduction changes.
void add_tally(Metrics& total, const Metrics& more);

/// Sets `<prefix>/<key><suffix>` in `logs` for each of the tally's keys, after the reducers.
void log_tally(Metrics& logs, const Metrics& tally, const std::vector<Reducer>& reducers,
               std::string_view prefix, std::string_view suffix = {});

/// Reduces the last `length` values, in amortised constant time for each. It never subtracts, so a
/// NaN or a huge value leaves no trace once it is out. Values are combined in blocks that start at
/// multiples of `length`, so a window rebuilt at a resume rounds exactly as the original did.
class SlidingWindow {
 public:
  /// `newest` are the values so far, of which the last has the number `end` - 1.
  SlidingWindow(std::int64_t length, std::int64_t end, const std::deque<Reduced>& newest = {});

  void push(const Reduced& value);
  /// It has a weight of 0 while the window has no value.
  [[nodiscard]] Reduced total() const;
  [[nodiscard]] const std::deque<Reduced>& values() const { return values_; }

 private:
  std::int64_t length_;
  std::int64_t end_;
  std::deque<Reduced> values_;
  /// Element i reduces the last i + 1 values of the last whole block.
  std::vector<Reduced> tails_;
  Reduced current_block_{.weight = 0};
};

/// A window for each key within one of the `groups`.
class Windows {
 public:
  Windows() = default;
  Windows(std::vector<std::string> groups, std::int64_t length)
      : groups_(std::move(groups)), length_(length) {}

  /// Takes the tally of the step with this number, from 0, and returns that of the window.
  Metrics push(std::int64_t step, const Metrics& tally);

  /// Warns of each group in which no step has returned a key: it may be misspelt.
  void warn_of_unused_groups() const;

  /// Rebuilds a window from stored values, after `steps` steps.
  void restore(const std::string& key, std::int64_t steps, const std::deque<Reduced>& values);
  [[nodiscard]] const std::map<std::string, SlidingWindow>& by_key() const { return windows_; }

 private:
  [[nodiscard]] bool follows(std::string_view key) const;

  std::vector<std::string> groups_;
  std::int64_t length_ = 1;
  std::map<std::string, SlidingWindow> windows_;
};

}  // namespace baton::detail
