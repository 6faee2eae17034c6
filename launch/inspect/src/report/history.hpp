#pragma once

#include <baton/tracker.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "reading/trial_summary.hpp"
#include "report/chart_selection.hpp"

namespace baton::inspect {

/// One metric's values in bounded memory. Once there are too many, neighbouring places on the axis
/// share a bucket, which keeps their extremes, so that no spike is lost.
class Curve {
 public:
  static constexpr std::size_t kMostBuckets = 512;

  struct Bucket {
    std::int64_t first = 0;  ///< Steps, or else iterations.
    std::int64_t last = 0;
    /// These four are of the finite values only.
    std::int64_t count = 0;
    double mean = 0;
    double least = std::numeric_limits<double>::infinity();
    double greatest = -std::numeric_limits<double>::infinity();
    std::int64_t not_finite = 0;

    void absorb(const Bucket& later);
  };

  /// Places must not fall or be negative. Of several values at one, the last counts.
  void add(std::int64_t place, double value);
  /// Follows the last `add`.
  void flush();
  /// Widens the buckets until there are at most `most`, which must be at least 2.
  void coarsen(std::size_t most);

  [[nodiscard]] const std::vector<Bucket>& buckets() const { return buckets_; }

 private:
  void append(const Bucket& bucket);

  std::vector<Bucket> buckets_;
  std::optional<std::pair<std::int64_t, double>> latest_;  ///< Not yet in a bucket.
  int width_bits_ = 0;  ///< Places that differ only in these low bits share a bucket.
};

struct LoggedImage {
  std::int64_t place = 0;
  TrackedImage image{};  ///< Without its rows.
};

/// What a page takes from a trial's whole journal.
struct History {
  static constexpr std::size_t kMostImages = 24;

  /// Where a branch leaves the curves of another History of the page.
  struct Fork {
    std::size_t parent = 0;
    std::int64_t iteration = 0;
    std::optional<std::int64_t> step{};
  };

  const TrialSummary* trial = nullptr;
  /// Owns `trial` if that is drawn only as a parent, and then ends it at the fork.
  std::shared_ptr<TrialSummary> ancestor{};
  std::optional<Fork> fork{};
  bool is_by_step = false;                      ///< The same for all of a page.
  std::map<std::size_t, Curve> curves{};        ///< By their index in the ChartSelection.
  std::map<std::string, LoggedImage> images{};  ///< The latest of each key.
  bool has_more_images = false;
  std::int64_t bad_lines = 0;  ///< Unreadable, or out of order.
  std::string error{};         ///< Why the journal could not be read to its end.

  [[nodiscard]] std::string_view axis() const { return is_by_step ? "step" : "iteration"; }
  [[nodiscard]] std::int64_t place_of(std::int64_t iteration,
                                      std::optional<std::int64_t> step) const {
    return is_by_step ? step.value_or(0) : iteration;
  }
};

/// One for each of `trials`, which must outlive them, and then one for each ancestor that can be
/// read. Each takes one pass in bounded memory, up to its trial's `iteration`, so that the curves
/// of a live trial end where its summary does. They go by step, unless one of the journals has
/// none.
std::vector<History> read_histories(const std::vector<const TrialSummary*>& trials,
                                    ChartSelection& charts);

}  // namespace baton::inspect
