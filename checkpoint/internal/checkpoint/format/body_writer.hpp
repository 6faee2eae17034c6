#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "checkpoint/format/layout.hpp"
#include "checkpoint/snapshot/page_buffer.hpp"
#include "core/file_system.hpp"

namespace baton::detail {

/// The most that one write of a checkpoint carries.
inline constexpr std::int64_t kWindowSize = std::int64_t{16} << 20;

/// Data and its place in a layout.
struct PlacedBytes {
  std::int64_t offset = 0;
  ByteView bytes{};
  /// Unless this is null, the NaNs and infinities are counted there, as each block is in the cache.
  std::int64_t* non_finite = nullptr;
  ElementType type{};
};

/// Writes one body after another, and keeps the two windows in which it puts their pages together.
/// For one thread at a time. After a failure the file is partly written, and it can write another.
class BodyWriter {
 public:
  /// Writes a layout with its data in it from `start` on, in whole pages, and returns the checksums
  /// of its blocks. Data that is aligned like its place is not copied.
  std::vector<std::uint64_t> write(File& file, std::int64_t start, const Layout& layout,
                                   std::vector<PlacedBytes> parts);

 private:
  std::array<PageBuffer, 2> buffers_;  ///< One is filled while the other is written.
};

}  // namespace baton::detail
