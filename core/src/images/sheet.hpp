#pragma once

#include <baton/image.hpp>

#include <cstdint>
#include <vector>

// One image of all the cells of a table, for viewers that have no tables. Each row is as high, and
// each column as wide, as its largest cell, and white fills the rest. The table must have rows,
// with a cell for each column.
namespace baton::detail {

/// Of an image, and of a table's sheet.
inline constexpr std::int64_t kLongestImageSide = 32768;
inline constexpr std::int64_t kMostImagePixels = std::int64_t{8192} * 8192;

inline constexpr std::int64_t kMostTableCells = 10000;

struct SheetPlan {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 1;
  std::vector<std::int64_t> tops{};   ///< By row.
  std::vector<std::int64_t> lefts{};  ///< By column.
};

SheetPlan plan_sheet(const ImageTable& table);
Image draw_sheet(const ImageTable& table);

}  // namespace baton::detail
