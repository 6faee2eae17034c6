#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/csv_text.hpp"

// Cuts text into records, and records into cells. As in Python's csv module, a quote is special
// only at the start of a cell. A space as the delimiter stands for any run of spaces and tabs.
namespace baton::detail::csv {

inline constexpr std::size_t kLongestRecord = std::size_t{4} << 20U;
inline constexpr std::size_t kMostCells = 65536;

/// As a delimiter: each line is a record, whatever its quotes.
inline constexpr char kWholeLines = 0;

struct Position {
  std::int64_t offset = 0;
  std::int64_t line = 1;
};

/// A line without its ending, or several if a quoted cell spans them.
struct Record {
  std::string_view text;
  Position start;
};

class RecordReader {
 public:
  /// Reads from `start` to the end of `text`, which must outlive it.
  RecordReader(const TextFile& text, char delimiter, Position start);

  /// Goes to a record's start, and reads nothing past `end`, which is another's start.
  void seek(Position start, std::int64_t end);

  /// The record's text lasts until the next call. Throws Error if it is too long or badly quoted.
  std::optional<Record> next();

 private:
  /// The rest of the buffer, from the current record's start. Indices below count from there.
  [[nodiscard]] std::string_view rest() const { return std::string_view{buffer_}.substr(used_); }
  /// Whether there is a character at `index`, for which it reads more if it must.
  bool ensure_loaded(std::size_t index);
  [[nodiscard]] bool starts_cell(std::size_t index) const;
  /// The index after the quote that closes the one at `index`. Adds the line breaks to `breaks_`.
  std::size_t skip_quoted(std::size_t index);
  void check_length(std::size_t length) const;

  const TextFile& text_;
  char delimiter_;
  std::string buffer_;
  std::size_t used_ = 0;
  Position position_;
  std::int64_t breaks_ = 0;
  std::int64_t loaded_ = 0;
  std::int64_t end_ = 0;
};

using Cells = std::vector<std::string_view>;

/// Without the spaces, tabs and no-break spaces at its ends.
std::string_view trim(std::string_view text);

/// Each cell loses the spaces and quotes around it; quotes inside it stay doubled. It stops at one
/// more than kMostCells.
void split(std::string_view record, char delimiter, Cells& cells);

/// Whether it has only delimiters, spaces and empty quotes.
bool is_blank(std::string_view record, char delimiter);

}  // namespace baton::detail::csv
