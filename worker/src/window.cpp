#include "window.hpp"

#include <algorithm>
#include <ranges>

#include "core/reduction.hpp"

namespace baton::detail {

SlidingWindow::SlidingWindow(std::int64_t length, std::int64_t end,
                             const std::deque<Reduced>& newest)
    : length_(length), end_(end - std::ssize(newest)) {
  for (const Reduced& value : newest) push(value);
}

void SlidingWindow::push(const Reduced& value) {
  values_.push_back(value);
  if (std::ssize(values_) > length_) values_.pop_front();
  current_block_ = combine(current_block_, value);
  if (++end_ % length_ != 0) return;

  current_block_.weight = 0;
  tails_.clear();
  for (const Reduced& older : values_ | std::views::reverse) {
    tails_.push_back(tails_.empty() ? older : combine(older, tails_.back()));
  }
}

Reduced SlidingWindow::total() const {
  if (tails_.empty()) return current_block_;
  const std::int64_t from_last_block = std::min(length_ - (end_ % length_), std::ssize(tails_));
  return combine(tails_[static_cast<std::size_t>(from_last_block - 1)], current_block_);
}

}  // namespace baton::detail
