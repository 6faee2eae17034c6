#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace baton::launch {

/// The numbers in a line of the journal. Booleans are 0 and 1.
struct LineNumbers {
  struct Number {
    std::string_view key{};
    double value = 0;
  };

  std::int64_t iteration = 0;
  std::vector<Number> numbers{};
};

/// Reads a line without allocating, if it is spelled as the journal spells nearly all: with no
/// escape and no image. Otherwise it returns false, and `parse_journal_line` must judge the line.
/// `text` has no newline, and the keys point into it.
bool read_plain_line(std::string_view text, LineNumbers& line);

}  // namespace baton::launch
