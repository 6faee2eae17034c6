#include "images/sheet.hpp"

#include <algorithm>

namespace baton::detail {
namespace {

constexpr std::int64_t kSheetGap = 2;

/// Turns sizes into offsets, and returns the total.
std::int64_t space_out_cells(std::vector<std::int64_t>& sizes) {
  std::int64_t next = 0;
  for (std::int64_t& size : sizes) {
    const std::int64_t offset = next;
    next += size + kSheetGap;
    size = offset;
  }
  return next - kSheetGap;
}

void draw_cell(const Image& cell, const SheetPlan& plan, std::uint8_t* corner) {
  // Grey fills all three colours. Where the cell has no alpha, the sheet's own stays opaque.
  const std::int64_t colours = std::min<std::int64_t>(plan.channels, 3);
  const std::uint8_t* from = cell.pixels().data();
  for (std::int64_t y = 0; y < cell.height(); ++y) {
    std::uint8_t* to = corner + (y * plan.width * plan.channels);
    for (std::int64_t x = 0; x < cell.width(); ++x) {
      if (cell.channels() == 1) {
        std::fill_n(to, colours, *from);
      } else {
        std::copy_n(from, cell.channels(), to);
      }
      from += cell.channels();
      to += plan.channels;
    }
  }
}

}  // namespace

SheetPlan plan_sheet(const ImageTable& table) {
  SheetPlan plan;
  plan.tops.resize(table.rows.size());
  plan.lefts.resize(table.columns.size());
  for (std::size_t row = 0; row < table.rows.size(); ++row) {
    for (std::size_t column = 0; column < table.columns.size(); ++column) {
      const Image& cell = table.rows[row][column];
      plan.tops[row] = std::max(plan.tops[row], cell.height());
      plan.lefts[column] = std::max(plan.lefts[column], cell.width());
      plan.channels = std::max(plan.channels, cell.channels());
    }
  }
  plan.height = space_out_cells(plan.tops);
  plan.width = space_out_cells(plan.lefts);
  return plan;
}

Image draw_sheet(const ImageTable& table) {
  const SheetPlan plan = plan_sheet(table);
  std::vector<std::uint8_t> pixels(
      static_cast<std::size_t>(plan.height * plan.width * plan.channels), 255);
  for (std::size_t row = 0; row < table.rows.size(); ++row) {
    for (std::size_t column = 0; column < table.columns.size(); ++column) {
      const std::int64_t corner = (plan.tops[row] * plan.width) + plan.lefts[column];
      draw_cell(table.rows[row][column], plan, pixels.data() + (corner * plan.channels));
    }
  }
  return {pixels, {plan.height, plan.width, plan.channels}, {.channels = Channels::last}};
}

}  // namespace baton::detail
