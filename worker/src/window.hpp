#pragma once

#include <baton/metrics.hpp>

#include <cstdint>
#include <deque>
#include <vector>

namespace baton::detail {

/// The combination of the last so many values, at a constant cost for each. It never subtracts, so
/// a NaN or a huge value leaves no trace once it is out. Values are combined in blocks that are
/// fixed by their numbers, so the result is the same whenever the window was rebuilt.
class Window {
 public:
  /// `newest` are the values so far, of which the last has the number `end` - 1.
  Window(std::int64_t length, std::int64_t end, const std::deque<Reduced>& newest = {});

  void push(const Reduced& value);
  /// It has a weight of 0 while the window has no value.
  [[nodiscard]] Reduced total() const;
  [[nodiscard]] const std::deque<Reduced>& values() const { return values_; }

 private:
  std::int64_t length_;
  std::int64_t end_;
  std::deque<Reduced> values_;
  /// Of the last whole block: the combination of its last i + 1 values.
  std::vector<Reduced> tails_;
  Reduced current_block_{.weight = 0};
};

}  // namespace baton::detail
