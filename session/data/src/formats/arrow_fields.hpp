#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/arrow_library.hpp"
#include "data/values.hpp"

// Arrow's nested types as flat columns: a struct's fields become columns of their own, and a list
// of structs becomes a list for each field.
namespace baton::detail {

/// A leaf of an Arrow schema.
struct ArrowField {
  std::vector<std::string> path;  ///< Through the structs. The column's name joins it with "/".
  Column column;
  bool is_untyped = false;       ///< It has only nulls, so it goes with any type.
  std::string why_unreadable{};  ///< As in "holds unions".
  std::int64_t value_bytes = 0;  ///< What Arrow takes for a value, apart from a string's bytes.
};

/// In the order of Parquet's leaf columns. Throws Error if they are nested too deep.
std::vector<ArrowField> fields_of(const ArrowSchema& schema);

/// Widens `field` to hold the values of `other` too. False if no type does.
bool widen(ArrowField& field, const ArrowField& other);

/// What a format string of the C data interface means.
struct ArrowType {
  enum class Layout : std::uint8_t {
    unknown,
    null,
    bit,
    number,
    decimal,
    string,
    string_view,
    fixed_string,
    list,
    fixed_list,
    structure
  };

  explicit ArrowType(std::string_view format);

  Layout layout = Layout::unknown;
  Column::Kind kind = Column::Kind::number;
  ElementType type = ElementType::uint8;  ///< Of a number, or of a list's or string's offsets.
  std::int64_t width = 0;  ///< The bytes of a number or a fixed string, or a fixed list's items.
  int scale = 0;           ///< A decimal's digits after the point.
  std::string time_type{};
};

}  // namespace baton::detail
