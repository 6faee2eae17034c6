#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

/// The part of a snapshot that is left to copy while the program goes on. The Save and the
/// program's CopyFence share it.
class PendingCopy {
 public:
  /// Before any `finish`.
  void add(ByteView from, std::byte* to);

  /// Returns once all is copied. Threads that call it at once share what is left, so one that has
  /// to wait works instead. After that it touches no memory but its own.
  void finish() noexcept;

 private:
  struct Chunk {
    ByteView from;
    std::byte* to;
  };

  std::vector<Chunk> chunks_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<std::size_t> done_ = 0;
};

}  // namespace baton::detail
