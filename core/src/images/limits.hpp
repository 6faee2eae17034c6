#pragma once

#include <cstdint>

namespace baton::detail {

/// Of an image, and of a table's sheet.
inline constexpr std::int64_t kLongestImageSide = 32768;
inline constexpr std::int64_t kMostImagePixels = std::int64_t{8192} * 8192;

inline constexpr std::int64_t kMostTableCells = 10000;

}  // namespace baton::detail
