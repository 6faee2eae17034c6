#pragma once

#include <algorithm>
#include <vector>

#include "data/table.hpp"

namespace baton::detail {

struct PlacedRow {
  std::int64_t row;
  /// Its index among the rows that were asked for.
  std::size_t place;
};

/// Sorts a request, so that a file or a chunk is visited once for all of its rows.
inline std::vector<PlacedRow> in_row_order(Rows rows) {
  std::vector<PlacedRow> sorted;
  sorted.reserve(rows.size());
  for (const std::int64_t row : rows) sorted.push_back({row, sorted.size()});
  std::ranges::sort(sorted, {}, &PlacedRow::row);
  return sorted;
}

}  // namespace baton::detail
