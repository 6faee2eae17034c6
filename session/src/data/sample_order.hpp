#pragma once

#include <baton/metrics.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/src/place.hpp"

namespace baton::detail {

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
  /// One rank's part of them.
  [[nodiscard]] std::vector<std::int64_t> indices(std::int64_t step, Place place) const;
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
