#pragma once

#include <baton/metrics.hpp>

#include <cstdint>
#include <deque>
#include <vector>

namespace baton::detail {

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

}  // namespace baton::detail
