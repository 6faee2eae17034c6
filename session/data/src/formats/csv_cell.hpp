#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

namespace baton::detail::csv {

enum class CellKind : std::uint8_t {
  missing,
  boolean,
  whole,
  huge,  ///< A whole number that int64 cannot hold.
  real,
  word,
};

struct Cell {
  CellKind kind = CellKind::word;
  /// Of a boolean or a whole number.
  std::int64_t whole = 0;
  /// The nearest double to any kind of value, and NaN for no value.
  double real = std::numeric_limits<double>::quiet_NaN();

  [[nodiscard]] bool has_value() const {
    return kind != CellKind::missing && kind != CellKind::word;
  }
};

/// Reads trimmed text, whatever the locale. `decimal_mark` is '.' or ','; the other of the two, a
/// space or an apostrophe may part the thousands.
Cell parse_cell(std::string_view text, char decimal_mark);

/// With the first decimal mark that makes it a number.
Cell parse_with_any_mark(std::string_view text);

}  // namespace baton::detail::csv
