#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace baton::inspect {

/// The numbers in a line of the journal. Booleans are 0 and 1.
struct LineNumbers {
  struct Number {
    std::string_view key{};
    double value = 0;
  };

  std::int64_t iteration = 0;
  std::optional<std::int64_t> step{};
  std::vector<Number> numbers{};
};

/// Reads a line without allocating, if it has the journal's usual layout, with no escape and no
/// image. Otherwise it returns false, and the caller must use `parse_journal_line`. `text` has no
/// newline, and the keys point into it.
///
/// It is written by hand for speed: the page for a million reports of four metrics takes 0.7 s of
/// CPU time with it, and 5 s when every line goes through the JSON library.
bool read_line_fast(std::string_view text, LineNumbers& line);

}  // namespace baton::inspect
