#pragma once

#include <baton/dataset_shard.hpp>
#include <baton/metrics.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/skips.hpp"

namespace baton::detail {

/// Consecutive places of a global batch.
struct BatchPart {
  std::int64_t first = 0;
  std::int64_t size = 0;
};

/// A rank's part of a global batch: whole micro-batches, or any samples if `micro_size` is 0.
BatchPart part_of(std::int64_t batch_size, std::int64_t micro_size, Replica replica);

/// Where a step's global batch begins.
struct BatchStart {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::int64_t place = 0;  ///< The samples of that epoch that come before it.

  bool operator==(const BatchStart&) const = default;
};

/// How a dataset that is too large to hold decoded is shuffled: see StratifiedPermutation.
struct Strata {
  std::int64_t count = 0;    ///< A power of two, or 0 for any other order.
  std::uint64_t layout = 0;  ///< A checksum of where its blocks end.

  bool operator==(const Strata&) const = default;
};

/// The weights of a mixture are whole numbers that add up to about this, which many fractions
/// divide.
inline constexpr std::int64_t kWholeWeight = 720'720'000'000;

/// One of the datasets in a mixture.
struct MixedPart {
  std::string name;
  std::int64_t size = 1;
  std::int64_t weight = 0;
  Strata strata{};
  std::int64_t drawn = 0;  ///< Its samples before the order's start, over all its passes.

  bool operator==(const MixedPart&) const = default;
};

/// Everything that decides which samples form each global batch. `size` and `global_size` are at
/// least 1. A plain value whose calls are pure and cannot fail. A "place" in an epoch counts the
/// samples before it, as in the manual and in checkpoints. Its steps count skipped batches too.
struct SampleOrder {
  std::int64_t size = 1;
  std::int64_t global_size = 1;
  std::uint64_t seed = 0;
  bool shuffle = false;
  bool drop_last = false;
  std::int64_t block_size = 0;  ///< 0 for a free shuffle, or none.
  /// Where this order took over from another. It knows nothing of earlier steps.
  BatchStart start{};
  Strata strata{};
  std::vector<MixedPart> parts{};  ///< Only for a mixture.

  bool operator==(const SampleOrder&) const = default;

  /// The batches from a place to the end of its epoch.
  [[nodiscard]] std::int64_t steps_from(std::int64_t place) const;
  /// Zero if `drop_last` drops every sample. There are then no steps to ask about.
  [[nodiscard]] std::int64_t steps_per_epoch() const { return steps_from(0); }
  /// No less than the start's step, and `endless` if it is too far to count.
  [[nodiscard]] std::int64_t first_step_of(std::int64_t epoch) const;

  [[nodiscard]] BatchStart locate(std::int64_t step) const;
  /// The number of samples in a step's global batch.
  [[nodiscard]] std::int64_t batch_size(std::int64_t step) const;
  /// The samples in all batches from the start up to that one.
  [[nodiscard]] std::int64_t samples_before(std::int64_t step) const;
};

/// Whether the step after this one, as a program counts them, is in a later epoch.
inline bool ends_epoch(const SampleOrder& order, const Skips& skips, std::int64_t step) {
  return order.locate(skips.batch_of(step + 1)).epoch > order.locate(skips.batch_of(step)).epoch;
}

/// How far a training stream has come. A plain value, of which its `Shard` has the current one.
struct Position {
  SampleOrder order;
  std::int64_t step = 0;  ///< The batches handed out so far.
  /// Checksums of a few rows, as text, by "<column>:<type>".
  Metrics fingerprint{};
  Skips skips{};  ///< A checkpoint stores only those that it has passed.
  /// Whether a pattern's files come in another order than that of their names' bytes.
  bool has_numbered_files = false;

  /// As a checkpoint stores it.
  [[nodiscard]] Metrics to_record() const;
  /// Nothing unless `to_record` could have made it. So a setting that a later version adds is never
  /// ignored.
  static std::optional<Position> from_record(const Metrics& record);
};

}  // namespace baton::detail
