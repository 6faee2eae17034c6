#pragma once

#include <chrono>
#include <memory>
#include <string_view>

namespace baton::launch {

/// Writes to a descriptor on a thread of its own, so that the caller never waits for the reader.
/// What cannot be written is dropped. SIGPIPE must be blocked. For one thread.
class OutputQueue {
 public:
  /// Queues for the same pipe, file or terminal keep each other's order.
  OutputQueue(int descriptor, const OutputQueue* other);

  /// If 16 MiB wait already, it drops the text, and later says how much it has dropped.
  void add(std::string_view text);
  /// Whether it has little room, and a reader that has taken something within `patience`.
  [[nodiscard]] bool asks_to_wait(std::chrono::seconds patience) const;
  /// Whether all is written, or the reader has taken nothing for that long.
  [[nodiscard]] bool is_done(std::chrono::seconds patience) const;

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
};

}  // namespace baton::launch
