#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/element.hpp"

namespace baton::detail {

/// The name of a column that its source does not name.
inline constexpr const char* kOnlyColumn = "data";

inline bool is_integer_type(ElementType type) { return type <= ElementType::uint64; }

struct Column {
  enum class Kind : std::uint8_t { number, time, text, bytes };

  std::string name;
  ElementType type = ElementType::uint8;
  /// Of a sample, or in a column of lists of each item.
  Dimensions sample_shape;
  Kind kind = Kind::number;
  std::size_t list_depth = 0;  ///< 1 for lists, 2 for lists of lists, and so on.
  std::string time_type{};     ///< For a time: NumPy's name for it, as in "datetime64[us]".
  /// For text that is mostly numbers: sentences that say where it is not.
  std::string why_not_numbers{};

  [[nodiscard]] bool is_string() const { return kind == Kind::text || kind == Kind::bytes; }
  /// Whether all samples have one size, so that a batch of them is an array.
  [[nodiscard]] bool is_array() const { return list_depth == 0 && !is_string(); }
  /// Of `sample_shape`.
  [[nodiscard]] std::size_t sample_bytes() const;
  /// As in "uint8[28, 28]" or "list of text". Columns with the same one can be joined.
  [[nodiscard]] std::string describe_type() const;
};

/// Some samples of one column, in memory and in this machine's byte order.
struct Values {
  /// Lists, each of the next level's lists, or in the last level of items. A string is a list of
  /// bytes.
  struct Level {
    std::vector<std::int64_t> starts{0};  ///< Of each list, and then the end of the last.
    std::vector<std::int64_t> nulls{};    ///< Which lists are missing, in order.

    [[nodiscard]] bool is_null(std::int64_t list) const;
    void add(std::int64_t length) { starts.push_back(starts.back() + length); }
    void add_null();
  };

  /// With no samples yet.
  explicit Values(const Column& column);

  /// Adds a sample of `from`, which is of the same column.
  void add_sample(const Values& from, std::int64_t sample) { add(from, 0, sample, sample + 1); }
  /// Adds a string to the last level.
  void add_string(std::string_view text);
  /// Adds missing numbers. They are NaN, or as far from 0 as their type goes, so that a program
  /// that overlooks `nulls` does not take them for good ones.
  void add_nulls(ElementType type, std::int64_t count);

  /// The bytes of one list of the last level.
  [[nodiscard]] std::span<const std::byte> items_of(std::int64_t list) const;
  /// Those of `nulls` that lie in a part of `bytes`.
  [[nodiscard]] std::span<const std::int64_t> nulls_in(std::span<const std::byte> part) const;

  std::size_t item_bytes;
  std::vector<Level> levels;          ///< The samples first. None if the column is an array.
  std::vector<std::byte> bytes{};     ///< The items, end to end.
  std::vector<std::int64_t> nulls{};  ///< Where in `bytes` the missing numbers are, in order.

 private:
  void add(const Values& from, std::size_t level, std::int64_t begin, std::int64_t end);
};

}  // namespace baton::detail
