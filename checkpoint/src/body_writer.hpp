#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/src/hdf5/layout.hpp"
#include "core/src/file_system.hpp"

namespace baton::detail {

/// The most that one write of a checkpoint carries.
inline constexpr std::int64_t kWindowSize = std::int64_t{16} << 20;

/// Data and its place in a layout.
struct Extent {
  std::int64_t offset = 0;
  ByteView bytes{};
};

/// Writes a layout with its data in it from `start` on, in whole pages, and returns the checksums
/// of its blocks. Data that is aligned like its place is not copied.
std::vector<std::uint64_t> write_body(File& file, std::int64_t start, const Layout& layout,
                                      std::vector<Extent> extents);

}  // namespace baton::detail
