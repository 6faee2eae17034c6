#include "report/curve.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace baton::inspect {

void Curve::Bucket::absorb(const Bucket& later) {
  last = later.last;
  not_finite += later.not_finite;
  if (later.count == 0) return;
  count += later.count;
  // A sum could overflow.
  mean = std::lerp(mean, later.mean, static_cast<double>(later.count) / static_cast<double>(count));
  least = std::min(least, later.least);
  greatest = std::max(greatest, later.greatest);
}

void Curve::add(std::int64_t iteration, double value) {
  append(std::isfinite(value) ? Bucket{iteration, iteration, 1, value, value, value}
                              : Bucket{.first = iteration, .last = iteration, .not_finite = 1});
  coarsen(kMostBuckets);
}

void Curve::coarsen(std::size_t most) {
  while (buckets_.size() > most) {
    ++width_bits_;
    for (const Bucket& bucket : std::exchange(buckets_, {})) append(bucket);
  }
}

void Curve::append(const Bucket& bucket) {
  if (!buckets_.empty() &&
      (buckets_.back().first >> width_bits_) == (bucket.first >> width_bits_)) {
    buckets_.back().absorb(bucket);
  } else {
    buckets_.push_back(bucket);
  }
}

}  // namespace baton::inspect
