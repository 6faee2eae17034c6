#pragma once

#include "formats/csv_column.hpp"
#include "formats/csv_layout.hpp"

namespace baton::detail::csv {

/// All that one pass over a file finds out.
struct Index {
  RowFormat format;
  std::vector<Field> fields{};
  std::int64_t rows = 0;
  /// Where every `stride`-th row starts, and then the file's size.
  std::vector<std::int64_t> offsets{};
  std::int64_t stride = 1;
};

/// Throws Error if the file is malformed or ambiguous, or lacks a column that the options name.
Index make_index(const TextFile& text, const OpenOptions& options);

}  // namespace baton::detail::csv
