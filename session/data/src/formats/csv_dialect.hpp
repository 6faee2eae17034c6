#pragma once

#include <baton/dataset.hpp>

#include <cstddef>
#include <string>
#include <vector>

#include "formats/csv_records.hpp"

namespace baton::detail::csv {

/// A record from the top of a file, with what its cells hold.
struct Line {
  Position start;
  std::string text;
  /// For each cell: 'v' for a value, 'w' for a word, 'n' for NA and the like, ' ' for nothing.
  std::string kinds;

  [[nodiscard]] bool has_value() const { return kinds.find('v') != std::string::npos; }
};

/// The top of a file, as one delimiter parts it.
struct Dialect {
  char delimiter = ',';
  /// How many cells most rows with a value have.
  std::size_t width = 0;
  /// The first records that are not empty. With `header_line`, the first is on that line.
  std::vector<Line> lines;
};

/// Takes the delimiter from the options or a `sep=` line, or else the one that gives the most rows
/// of one width. Throws Error.
Dialect find_dialect(const TextFile& text, const OpenOptions& options);

}  // namespace baton::detail::csv
