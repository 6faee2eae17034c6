#pragma once

#include <baton/tracker.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "reading/trial_summary.hpp"
#include "report/chart_selection.hpp"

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

struct LoggedImage {
  std::int64_t iteration = 0;
  TrackedImage image{};  ///< Without its rows.
};

/// What a page takes from a trial's whole journal.
struct History {
  static constexpr std::size_t kMostImages = 24;

  const TrialSummary* trial = nullptr;
  std::map<std::size_t, Curve> curves{};        ///< By their index in the ChartSelection.
  std::map<std::string, LoggedImage> images{};  ///< The latest of each key.
  bool has_more_images = false;
  std::int64_t bad_lines = 0;  ///< Unreadable, or out of order.
  std::string error{};         ///< Why the journal could not be read to its end.
};

/// One pass in bounded memory, up to the trial's `iteration`, so that the curves of a live trial
/// end where its summary does. `trial` must outlive the result.
History read_history(const TrialSummary& trial, ChartSelection& charts);

}  // namespace baton::inspect
