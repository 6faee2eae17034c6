#include "formats/arrow_fields.hpp"

#include <baton/error.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <span>
#include <utility>

#include "core/json.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

using ArrowLayout = ArrowType::Layout;

constexpr int kDeepestField = 32;

struct PlainFormat {
  std::string_view format;
  ArrowLayout layout;
  ElementType type = ElementType::uint8;
  Column::Kind kind = Column::Kind::number;
};

constexpr auto kPlainFormats = std::to_array<PlainFormat>({
    {"n", ArrowLayout::null, ElementType::uint8, Column::Kind::text},
    {"b", ArrowLayout::bit, ElementType::boolean},
    {"c", ArrowLayout::number, ElementType::int8},
    {"C", ArrowLayout::number, ElementType::uint8},
    {"s", ArrowLayout::number, ElementType::int16},
    {"S", ArrowLayout::number, ElementType::uint16},
    {"i", ArrowLayout::number, ElementType::int32},
    {"I", ArrowLayout::number, ElementType::uint32},
    {"l", ArrowLayout::number, ElementType::int64},
    {"L", ArrowLayout::number, ElementType::uint64},
    {"e", ArrowLayout::number, ElementType::float16},
    {"f", ArrowLayout::number, ElementType::float32},
    {"g", ArrowLayout::number, ElementType::float64},
    {"u", ArrowLayout::string, ElementType::int32, Column::Kind::text},
    {"U", ArrowLayout::string, ElementType::int64, Column::Kind::text},
    {"z", ArrowLayout::string, ElementType::int32, Column::Kind::bytes},
    {"Z", ArrowLayout::string, ElementType::int64, Column::Kind::bytes},
    {"vu", ArrowLayout::string_view, ElementType::uint8, Column::Kind::text},
    {"vz", ArrowLayout::string_view, ElementType::uint8, Column::Kind::bytes},
    {"+l", ArrowLayout::list, ElementType::int32},
    {"+L", ArrowLayout::list, ElementType::int64},
    {"+m", ArrowLayout::list, ElementType::int32},
    {"+s", ArrowLayout::structure},
});

/// Of those that commas part after the colon.
int parameter_of(std::string_view format, int number, int otherwise = 0) {
  std::size_t at = format.find(':');
  for (; number > 0 && at != std::string_view::npos; --number) at = format.find(',', at + 1);
  if (at != std::string_view::npos)
    std::from_chars(format.data() + at + 1, format.data() + format.size(), otherwise);
  return otherwise;
}

/// Dates, times of day, timestamps and durations: "t", a letter for which, and one for the unit.
void read_time_format(std::string_view format, ArrowType& type) {
  const char family = format[1];
  const char unit = format[2];
  const bool is_short = unit == 'D' || (family == 't' && (unit == 's' || unit == 'm'));
  type.layout = ArrowLayout::number;
  type.kind = Column::Kind::time;
  type.type = is_short ? ElementType::int32 : ElementType::int64;
  type.width = size_of(type.type);
  type.time_type =
      fmt::format("{}64[{}{}]", family == 'd' || family == 's' ? "datetime" : "timedelta", unit,
                  unit == 'D' || unit == 's' ? "" : "s");
}

/// Empty if the field has none by that key. It is a count, and then each text after its length.
std::string_view metadata_of(const ArrowSchema& schema, std::string_view key) {
  const char* at = schema.metadata;
  const auto take_count = [&at] {
    std::int32_t count = 0;
    std::memcpy(&count, std::exchange(at, at + sizeof count), sizeof count);
    return static_cast<std::size_t>(count);
  };
  const auto take_text = [&] {
    const std::size_t size = take_count();
    return std::string_view{std::exchange(at, at + size), size};
  };
  for (std::size_t left = at == nullptr ? 0 : take_count(); left > 0; --left) {
    const std::string_view name = take_text();
    if (const std::string_view value = take_text(); name == key) return value;
  }
  return {};
}

/// Notes where an extension type gives what it stores another meaning.
void read_extension(const ArrowSchema& schema, ArrowField& field, Dimensions& fixed) {
  const std::string_view name = metadata_of(schema, "ARROW:extension:name");
  const Json details = Json::parse(metadata_of(schema, "ARROW:extension:metadata"), nullptr, false);
  const bool is_tensor = name == "arrow.fixed_shape_tensor" && details.contains("shape") &&
                         std::string_view{schema.format}.starts_with("+w:");
  const bool is_permuted =
      is_tensor && !std::ranges::is_sorted(details.value("permutation", Dimensions{}));
  if (is_permuted || name.starts_with("pandas.") ||
      (!name.empty() && std::string_view{schema.format} == "+s")) {
    field.why_unreadable =
        fmt::format("has the {}type {}", is_permuted ? "permuted " : "", quote(name));
  } else if (is_tensor && element_count(details.at("shape")) == fixed.back() &&
             *schema.children[0]->format != '+' &&
             ArrowType{schema.children[0]->format}.kind == Column::Kind::number) {
    fixed.pop_back();
    for (const Json& extent : details.at("shape")) fixed.push_back(extent);
  }
}

/// `fixed` has the lengths of the fixed lists right above, which are a number's shape.
ArrowField leaf_field(ArrowField field, const ArrowSchema& schema, const Dimensions& fixed) {
  const ArrowType type{schema.format};
  Column& column = field.column;
  column.name = fmt::to_string(fmt::join(field.path, "/"));
  column.kind = type.kind;
  column.time_type = type.time_type;
  field.is_untyped = type.layout == ArrowLayout::null;
  field.value_bytes = column.is_string() ? type.width + 16 : std::max<std::int64_t>(type.width, 1);
  if (type.layout == ArrowLayout::unknown)
    field.why_unreadable = fmt::format("has Arrow's type {}", quote(schema.format));
  if (column.is_string()) {
    column.list_depth += fixed.size();
    return field;
  }
  column.type = type.kind == Column::Kind::time ? ElementType::int64 : type.type;
  column.sample_shape = fixed;
  if (const auto count = element_count(fixed); count.value_or(0) == 0 || count > (1 << 27))
    field.why_unreadable = fmt::format("holds {}", describe(column.type, fixed));
  return field;
}

void add_fields(const ArrowSchema& schema, ArrowField above, Dimensions fixed, int depth,
                std::vector<ArrowField>& all) {
  if (depth > kDeepestField) {
    throw Error(fmt::format("its column {} is nested over {} deep, which is the limit",
                            quote(above.path.front()), kDeepestField));
  }
  if (schema.dictionary != nullptr) {
    add_fields(*schema.dictionary, above, fixed, depth + 1, all);
    return;
  }
  const ArrowType type{schema.format};
  if (schema.n_children == 0 && type.layout != ArrowLayout::structure) {
    read_extension(schema, above, fixed);
    all.push_back(leaf_field(std::move(above), schema, fixed));
    return;
  }
  if (type.layout == ArrowLayout::fixed_list) {
    fixed.push_back(type.width);
  } else {
    above.column.list_depth +=
        std::exchange(fixed, {}).size() + (type.layout == ArrowLayout::list ? 1 : 0);
  }
  read_extension(schema, above, fixed);
  if (type.layout == ArrowLayout::unknown)
    above.why_unreadable = fmt::format("has Arrow's type {}", quote(schema.format));
  for (const ArrowSchema* child :
       std::span{schema.children, static_cast<std::size_t>(schema.n_children)}) {
    ArrowField field = above;
    if (type.layout == ArrowLayout::structure) field.path.emplace_back(child->name);
    add_fields(*child, std::move(field), fixed, depth + 1, all);
  }
}

/// Whether it is read as an int64 or a float64 with no loss that goes unnoticed.
bool is_widenable(const Column& column) {
  return column.kind == Column::Kind::number && column.type != ElementType::uint64 &&
         (is_integer_type(column.type) || column.type == ElementType::float32 ||
          column.type == ElementType::float64);
}

}  // namespace

ArrowType::ArrowType(std::string_view format) {
  if (const auto* const plain = std::ranges::find(kPlainFormats, format, &PlainFormat::format);
      plain != kPlainFormats.end()) {
    layout = plain->layout;
    kind = plain->kind;
    type = plain->type;
    width = layout == ArrowLayout::number ? size_of(type) : 0;
  } else if (format.starts_with("w:") || format.starts_with("+w:")) {
    layout = format.front() == '+' ? ArrowLayout::fixed_list : ArrowLayout::fixed_string;
    kind = Column::Kind::bytes;
    width = parameter_of(format, 0);
  } else if (format.starts_with("d:") && parameter_of(format, 1) >= 0 &&
             parameter_of(format, 2) <= 128) {
    layout = ArrowLayout::decimal;
    scale = parameter_of(format, 1);
    type = scale == 0 ? ElementType::int64 : ElementType::float64;
    width = parameter_of(format, 2, 128) / 8;
  } else if (format.size() >= 3 && format[0] == 't' && format[1] != 'i') {
    read_time_format(format, *this);
  }
}

std::vector<ArrowField> fields_of(const ArrowSchema& schema) {
  std::vector<ArrowField> all;
  add_fields(schema, {}, {}, 0, all);
  return all;
}

bool widen(ArrowField& field, const ArrowField& other) {
  Column& column = field.column;
  if (field.path != other.path) return false;
  if (!field.why_unreadable.empty()) return true;
  if (!other.why_unreadable.empty() ||
      (field.is_untyped && column.list_depth <= other.column.list_depth)) {
    field = other;
    return true;
  }
  if (other.is_untyped) return other.column.list_depth <= column.list_depth;
  if (column.describe_type() == other.column.describe_type()) return true;
  if (!is_widenable(column) || !is_widenable(other.column) ||
      column.list_depth != other.column.list_depth ||
      column.sample_shape != other.column.sample_shape) {
    return false;
  }
  const bool is_whole = is_integer_type(column.type) && is_integer_type(other.column.type);
  column.type = is_whole ? ElementType::int64 : ElementType::float64;
  return true;
}

}  // namespace baton::detail
