#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/csv_cell.hpp"
#include "formats/csv_layout.hpp"
#include "formats/csv_row_index.hpp"

// The one pass over all of a file.
namespace baton::detail::csv {

/// How many cells of a column are of some kind, and the first of them.
struct Occurrences {
  std::int64_t count = 0;
  std::int64_t line = 0;
  /// In quotes, for a message.
  std::string text;

  void add(std::int64_t at_line, std::string_view cell) {
    if (count++ > 0) return;
    line = at_line;
    text = excerpt(cell);
  }
  explicit operator bool() const { return count > 0; }
};

/// What a column holds, if its numbers have one of the two decimal marks.
struct CellKinds {
  Occurrences words;
  Occurrences booleans;
  Occurrences numbers;
  /// Whole numbers that float64 would round, and those that int64 cannot hold.
  Occurrences long_wholes;
  Occurrences huge_wholes;
  bool has_real = false;
  bool has_missing = false;
  double sum = 0;

  void add(std::int64_t line, std::string_view text, const Cell& cell);
};

struct ColumnSurvey {
  CellKinds with_point;
  CellKinds with_comma;
  /// Cells that are a number with one mark only, and those that are another number with each.
  Occurrences needs_point;
  Occurrences needs_comma;
  Occurrences ambiguous;
  Occurrences filled;

  void add(std::int64_t line, std::string_view text);
  [[nodiscard]] const CellKinds& with(char mark) const {
    return mark == ',' ? with_comma : with_point;
  }
};

struct Survey {
  RowIndex index;
  std::vector<ColumnSurvey> columns;
};

/// Throws Error if a row has the wrong width, or the last one does not look like a sample.
Survey survey_rows(const TextFile& text, const Layout& layout);

}  // namespace baton::detail::csv
