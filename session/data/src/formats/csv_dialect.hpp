#pragma once

#include <baton/dataset.hpp>

#include "formats/csv_records.hpp"

namespace baton::detail::csv {

/// A record from the top of a file.
struct Line {
  Position start;
  std::string text;
  std::vector<std::string> cells{};  ///< Bare.
  /// For each cell: 'v' for a value, 'w' for a word, 'n' for NA and the like, ' ' for nothing.
  std::string kinds{};

  [[nodiscard]] bool has(char kind) const { return kinds.find(kind) != std::string::npos; }
};

/// The top of a file, as one delimiter parts it.
struct Dialect {
  char delimiter = ',';
  std::size_t width = 0;  ///< How many cells most rows have.
  /// The first records that are not empty. With `header_line`, none is above that line.
  std::vector<Line> lines{};

  /// The lines of that width, below one or all.
  [[nodiscard]] std::vector<const Line*> rows(const Line* below = nullptr) const;
  /// The one that the numbers below a line show, or 0 if they show neither or both.
  [[nodiscard]] char decimal_mark(const Line* below) const;
};

/// Takes the delimiter from the options or a `sep=` line, or else the one that gives the most rows
/// of one width. Throws Error.
Dialect find_dialect(const TextFile& text, const OpenOptions& options);

}  // namespace baton::detail::csv
