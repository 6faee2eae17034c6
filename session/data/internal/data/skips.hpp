#pragma once

#include <cstdint>
#include <vector>

namespace baton::detail {

/// The batches of a stream that are left out. Batches are numbered as if none were, and steps count
/// only those that are handed out. A plain value.
class Skips {
 public:
  struct Range {
    std::int64_t first = 0;
    std::int64_t end = 0;
  };

  /// In order, with gaps between them.
  [[nodiscard]] const std::vector<Range>& ranges() const { return ranges_; }

  /// Leaves out those of these batches that come after the first `steps`, which are history.
  void add(Range range, std::int64_t steps = 0);

  [[nodiscard]] std::int64_t batch_of(std::int64_t step) const;
  /// The number after that of the last batch of the first `steps`.
  [[nodiscard]] std::int64_t batches_in(std::int64_t steps) const {
    return steps == 0 ? 0 : batch_of(steps - 1) + 1;
  }
  /// The steps that come before a batch.
  [[nodiscard]] std::int64_t steps_before(std::int64_t batch) const;

 private:
  std::vector<Range> ranges_;
};

}  // namespace baton::detail
