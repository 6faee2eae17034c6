#pragma once

#include <baton/dataset.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "formats/csv_records.hpp"

namespace baton::detail::csv {

/// Where a file's table is, and what its columns are called.
struct Layout {
  char delimiter = ',';
  /// The cells in each row.
  std::size_t width = 0;
  /// One for each cell, and empty where there is no name.
  std::vector<std::string> names;
  /// The cells in the header, which trailing delimiters may set apart from `width`. 0 for none.
  std::size_t header_width = 0;
  /// The header as it is written, if no row of numbers could look the same.
  std::string header;
  /// No row comes before this.
  Position body;

  /// Whether a record from `body` on is meant as a row: it is not empty, a comment or the header.
  [[nodiscard]] bool is_row(std::string_view record) const;
};

/// Looks only at the top of the file. Throws Error where it could be taken in two ways.
Layout find_layout(const TextFile& text, const OpenOptions& options);

}  // namespace baton::detail::csv
