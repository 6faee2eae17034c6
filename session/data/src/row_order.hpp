#pragma once

#include <algorithm>
#include <vector>

#include "data/table.hpp"

namespace baton::detail {

struct RequestedRow {
  std::int64_t row;
  /// Its index among the rows that were asked for.
  std::size_t slot;
};

/// Sorts a request, so that a file or a chunk is visited once for all of its rows.
inline std::vector<RequestedRow> in_row_order(Rows rows) {
  std::vector<RequestedRow> sorted;
  sorted.reserve(rows.size());
  for (const std::int64_t row : rows) sorted.push_back({row, sorted.size()});
  std::ranges::sort(sorted, {}, &RequestedRow::row);
  return sorted;
}

}  // namespace baton::detail
