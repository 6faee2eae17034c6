#include "data/skips.hpp"

#include <baton/dataset_shard.hpp>

#include <algorithm>

namespace baton::detail {

void Skips::add(Range range, std::int64_t steps) {
  range.first = std::max(range.first, batches_in(steps));
  if (range.first >= range.end) return;
  std::erase_if(ranges_, [&](const Range& other) {
    if (other.end < range.first || range.end < other.first) return false;
    range = {std::min(range.first, other.first), std::max(range.end, other.end)};
    return true;
  });
  ranges_.insert(std::ranges::upper_bound(ranges_, range.first, {}, &Range::first), range);
}

std::int64_t Skips::batch_of(std::int64_t step) const {
  for (const auto [first, end] : ranges_) step += first <= step ? end - first : 0;
  return step;
}

std::int64_t Skips::steps_before(std::int64_t batch) const {
  if (batch == endless) return endless;
  std::int64_t steps = batch;
  for (const auto [first, end] : ranges_) steps -= std::clamp(batch, first, end) - first;
  return steps;
}

}  // namespace baton::detail
