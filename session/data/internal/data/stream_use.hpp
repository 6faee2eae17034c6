#pragma once

#include <atomic>
#include <cstdint>

namespace baton::detail {

/// What the program has done with the batches of one training stream. They and the shard share it,
/// from any thread. Each count is a step plus one, and 0 for none.
struct StreamUse {
  std::atomic<std::int64_t> handed_out = 0;
  std::atomic<std::int64_t> read = 0;
  std::atomic<std::int64_t> finished = 0;
  /// Some batch was first read only after a later one had been handed out.
  std::atomic<bool> reads_late = false;

  [[nodiscard]] bool is_ahead() const { return reads_late && read < handed_out; }

  void note_read(std::int64_t step) {
    if (step < read) return;
    read = step + 1;
    if (step + 1 < handed_out) reads_late = true;
  }
};

}  // namespace baton::detail
