#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/csv_text.hpp"

// Cuts text into records and cells. As in Python's csv module, a quote is special only at the start
// of a cell. A space as the delimiter stands for any run of spaces and tabs.
namespace baton::detail::csv {

inline constexpr std::size_t kMostCells = 65536;
/// As a delimiter: each line is one cell, whatever its quotes.
inline constexpr char kWholeLines = '\n';

/// Each with its spaces and quotes, and at most one more than kMostCells.
using Cells = std::vector<std::string_view>;

struct Position {
  std::int64_t offset = 0;
  std::int64_t line = 1;
};

/// A line without its ending, or several if a quoted cell spans them.
struct Record {
  Position start;
  std::string_view text;
  Cells cells;
};

class RecordReader {
 public:
  /// Reads from `start` to `end`, where a record or the file ends. `text` must outlive it.
  RecordReader(const TextFile& text, char delimiter, Position start, std::int64_t end)
      : text_(text), delimiter_(delimiter), position_(start), loaded_(start.offset), end_(end) {}

  /// Lasts until the next call. Null at the end. Throws Error if it is too long or badly quoted.
  const Record* next();

 private:
  /// As `split`, of `rest_` into `record_`.
  std::size_t split_next();
  /// Moves `position_.line` past the line breaks in the record's cells.
  void pass_quoted_lines();

  const TextFile& text_;
  char delimiter_;
  Position position_;
  std::int64_t loaded_;
  std::int64_t end_;
  std::string buffer_;
  std::string_view rest_;  ///< Of the buffer.
  Record record_;
};

enum class Quotes : std::uint8_t { enclose, are_text };

/// Cuts up the first record of `text`. Returns its length, or npos if a quote is left open.
std::size_t split(std::string_view text, char delimiter, Quotes quotes, Cells& cells);

/// Without the spaces, tabs and no-break spaces at its ends.
std::string_view trim(std::string_view text);
/// Without the spaces and quotes around it.
std::string_view bare(std::string_view cell);
/// What the cell says, in UTF-8.
std::string text_of(std::string_view cell);
bool are_empty(std::span<const std::string_view> cells);

}  // namespace baton::detail::csv
