#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::detail {

/// As much of Python's syntax for values as NumPy writes in a .npy header.
struct PythonLiteral {
  enum class Kind : std::uint8_t { string, integer, boolean, sequence, dictionary };

  Kind kind = Kind::sequence;
  std::string text{};
  /// Of an integer, which is never negative, or a boolean.
  std::int64_t number = 0;
  /// Of a tuple or a list. A dictionary has its keys and values in turn.
  std::vector<PythonLiteral> items{};

  /// A dictionary's value, or null.
  [[nodiscard]] const PythonLiteral* find(std::string_view key) const;
};

/// Nothing unless `text` is one literal, nested at most 32 deep.
std::optional<PythonLiteral> parse_python_literal(std::string_view text);

}  // namespace baton::detail
