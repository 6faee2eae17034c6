#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace baton::inspect {

/// One metric's values in bounded memory. Once there are too many, neighbouring iterations share a
/// bucket, which keeps their extremes, so that no spike is lost.
class Curve {
 public:
  static constexpr std::size_t kMostBuckets = 512;

  struct Bucket {
    std::int64_t first = 0;  ///< Iterations.
    std::int64_t last = 0;
    /// These four are of the finite values only.
    std::int64_t count = 0;
    double mean = 0;
    double least = std::numeric_limits<double>::infinity();
    double greatest = -std::numeric_limits<double>::infinity();
    std::int64_t not_finite = 0;

    void absorb(const Bucket& later);
  };

  /// Iterations must rise, and not be negative.
  void add(std::int64_t iteration, double value);
  /// Widens the buckets until there are at most `most`, which must be at least 2.
  void coarsen(std::size_t most);

  [[nodiscard]] const std::vector<Bucket>& buckets() const { return buckets_; }

 private:
  void append(const Bucket& bucket);

  std::vector<Bucket> buckets_;
  int width_bits_ = 0;  ///< Iterations that differ only in these low bits share a bucket.
};

}  // namespace baton::inspect
