#pragma once

#include <baton/metrics.hpp>

#include <cstdint>
#include <optional>

#include "data/sample_order.hpp"

namespace baton::detail {

/// How far a training stream has come. A plain value, of which its `Shard` has the current one.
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
