#pragma once

#include <baton/metrics.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/src/place.hpp"

namespace baton::detail {

/// Consecutive places of a global batch.
struct Part {
  std::int64_t first = 0;
  std::int64_t size = 0;
};

/// A rank's part of a global batch: whole micro-batches, or any samples if `micro_size` is 0.
Part part_of(std::int64_t batch_size, std::int64_t micro_size, Place place);

/// Everything that decides which samples form each global batch. Both sizes are at least 1.
struct SampleOrder {
  std::int64_t size = 1;
  std::int64_t global_size = 1;
  std::uint64_t seed = 0;
  bool shuffle = false;
  bool drop_last = false;

  /// Zero if `drop_last` drops every sample. There are then no steps to ask about.
  [[nodiscard]] std::int64_t steps_per_epoch() const;
  /// The number of samples in a step's global batch.
  [[nodiscard]] std::int64_t batch_size(std::int64_t step) const;
  /// The samples in a part of that batch.
  [[nodiscard]] std::vector<std::int64_t> indices(std::int64_t step, Part part) const;
};

/// A setting that makes two orders differ, with its value in each.
struct OrderChange {
  std::string setting;
  std::string before;
  std::string after;
};

/// Nothing if the orders give the same batches, as they do with another seed and no shuffle.
std::optional<OrderChange> find_change(const SampleOrder& before, const SampleOrder& after);

/// How far a training stream has come.
struct Position {
  SampleOrder order;
  std::int64_t step = 0;  ///< The batches handed out so far.

  /// As a checkpoint stores it.
  [[nodiscard]] Metrics to_record() const;
  /// Nothing unless `to_record` could have made it. So a setting that a later version adds is never
  /// ignored.
  static std::optional<Position> from_record(const Metrics& record);
};

}  // namespace baton::detail
