#pragma once

#include <baton/dataset.hpp>

#include "formats/csv_records.hpp"

namespace baton::detail::csv {

/// What it takes to tell a file's rows from its other records, and to read their cells.
struct RowFormat {
  char delimiter = ',';
  char decimal_mark = 0;       ///< 0 if the top of the file does not show it.
  std::size_t width = 0;       ///< The cells in each row.
  std::vector<char> header{};  ///< As it is written, if no row could look the same.
  bool is_lone_text = false;   ///< One column of text, in which no line is a comment.
  bool is_all_text = false;  ///< A line of the right width is then a row, whatever it starts with.
  bool keeps_empty_rows = false;  ///< Those with all their delimiters.
  bool is_padded = false;         ///< Whether the spaces around a cell are no part of its text.

  /// Whether a record below the header is meant as a row: not empty, a comment or the header again.
  [[nodiscard]] bool is_row(const Record& record) const;
};

struct Layout {
  RowFormat format;
  Position start;  ///< Of the header, or else of the first row.
  bool has_header = false;
  /// None if no column is named. A row may have empty cells past these.
  std::vector<std::string> names{};
};

/// Looks only at the top of the file. Throws Error where it could be taken in two ways.
Layout find_layout(const TextFile& text, const OpenOptions& options);

}  // namespace baton::detail::csv
