#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "core/text.hpp"
#include "formats/array_file.hpp"
#include "formats/formats.hpp"
#include "formats/python_literal.hpp"

namespace baton::detail {
namespace {

using Kind = PythonLiteral::Kind;

constexpr std::string_view kSignature = "\x93NUMPY";
constexpr std::int64_t kMostHeaderBytes = std::int64_t{1} << 18;
constexpr std::size_t kMostNameBytes = 1024;

/// What a type string such as "<f4" says.
struct Scalar {
  std::optional<ElementType> type;
  std::int64_t bytes = 0;
  bool is_big_endian = false;
  /// Where there is no `type`.
  std::string why_unreadable;
};

std::optional<ElementType> element_type_for(char kind, std::int64_t bytes) {
  if (kind == 'b' && bytes == 1) return ElementType::boolean;
  // "f16" is left out: its bits mean different things on different machines.
  const char* const family = kind == 'i'   ? "int"
                             : kind == 'u' ? "uint"
                             : kind == 'f' ? "float"
                                           : "";
  return element_type_named(family + std::to_string(bytes * 8));
}

std::string_view words_for(char kind) {
  if (kind == 'U' || kind == 'S') return "strings";
  if (kind == 'M' || kind == 'm') return "dates or times";
  return kind == 'c' ? "complex numbers" : "values";
}

std::string from_latin1(std::string_view text) {
  const auto* const bytes = reinterpret_cast<const unsigned char*>(text.data());
  return from_code_points(std::u32string(bytes, bytes + text.size()));
}

class HeaderReader {
 public:
  explicit HeaderReader(ArrayFile& file) : file_(file) {}

  ArrayHeader read() {
    const std::optional<PythonLiteral> header = parse_python_literal(read_text());
    require(header.has_value());
    const PythonLiteral* const type = header->find("descr");
    const PythonLiteral* const order = header->find("fortran_order");
    const PythonLiteral* const extents = header->find("shape");
    require(type != nullptr && order != nullptr && extents != nullptr &&
            order->kind == Kind::boolean);
    const Dimensions shape = shape_of(*extents);
    if (shape.empty())
      file_.fail("holds a single value. Save an array with a row for each sample.");
    if (type->kind != Kind::string) return records(*type, shape);

    const Scalar scalar = scalar_of(type->text);
    if (!scalar.type) {
      file_.fail(scalar.why_unreadable + ". Save integers, bools, or floats of 16 to 64 bits.");
    }
    ArrayHeader plain = file_.plain_header(*scalar.type, shape, scalar.is_big_endian);
    // With one dimension longer than 1, the two orders are the same.
    plain.is_fortran_order =
        order->number != 0 && std::ranges::count(shape, 1) + 1 < std::ssize(shape);
    return plain;
  }

 private:
  void require(bool holds) const {
    if (!holds) file_.fail("has a damaged .npy header. Copy it again, or save it with numpy.save.");
  }

  std::string read_text() {
    require(file_.read_header(std::ssize(kSignature)) == kSignature);
    const int version = static_cast<std::uint8_t>(file_.read_header(2).front());
    if (version < 1 || version > 3) {
      file_.fail(
          fmt::format("has .npy version {}, and Baton reads 1 to 3. Save it again.", version));
    }
    std::int64_t length = 0;
    int shift = 0;
    for (const char byte : file_.read_header(version == 1 ? 2 : 4)) {
      length += std::int64_t{static_cast<std::uint8_t>(byte)} << std::exchange(shift, shift + 8);
    }
    if (length > kMostHeaderBytes) {
      file_.fail(fmt::format(
          "has a header of {} bytes, over the limit of {}. Copy it again, or save fewer fields.",
          length, kMostHeaderBytes));
    }
    const std::string text = file_.read_header(length);
    return version == 3 ? text : from_latin1(text);
  }

  [[nodiscard]] Dimensions shape_of(const PythonLiteral& literal) const {
    require(literal.kind == Kind::sequence);
    if (literal.items.size() > kMostDimensions) {
      file_.fail(fmt::format("has {} dimensions, over the limit of {}. Reshape the array.",
                             literal.items.size(), kMostDimensions));
    }
    Dimensions shape;
    for (const PythonLiteral& extent : literal.items) {
      require(extent.kind == Kind::integer);
      shape.push_back(extent.number);
    }
    return shape;
  }

  [[nodiscard]] Scalar scalar_of(std::string_view text) const {
    require(text.size() >= 2 && std::string_view{"<>|="}.find(text[0]) != std::string_view::npos);
    const char kind = text[1];
    if (kind == 'O') {
      file_.fail(
          "holds pickled Python objects, as rows of different lengths become. Pad or convert them "
          "to one array of numbers, and save that.");
    }
    int count = -1;
    std::from_chars(text.data() + 2, text.data() + text.size(), count);
    require(count >= 0);
    Scalar scalar{element_type_for(kind, count), std::int64_t{count} * (kind == 'U' ? 4 : 1),
                  text[0] == '>', ""};
    if (!scalar.type) {
      scalar.why_unreadable =
          fmt::format("holds {} of NumPy's type {}", words_for(kind), quote(text));
    }
    return scalar;
  }

  ArrayHeader records(const PythonLiteral& fields, const Dimensions& shape) {
    add_fields(fields, "");
    require(!records_.fields.empty());
    if (shape.size() != 1) {
      file_.fail(fmt::format(
          "holds a structured array of {} dimensions. Save it with one record for each sample.",
          shape.size()));
    }
    records_.is_structured = true;
    records_.size = shape.front();
    records_.type_and_shape =
        fmt::format("{} records of {} bytes", records_.size, records_.record_bytes);
    if (!element_count({records_.size, records_.record_bytes})) {
      file_.fail(fmt::format("is damaged: no file could hold the {} in its header.",
                             records_.type_and_shape));
    }
    return std::move(records_);
  }

  /// Each field is (name, type) or (name, type, shape), and its type may be more fields.
  void add_fields(const PythonLiteral& fields, const std::string& prefix) {
    require(fields.kind == Kind::sequence);
    for (const PythonLiteral& field : fields.items) {
      require(field.kind == Kind::sequence && (field.items.size() == 2 || field.items.size() == 3));
      // A field with a title has (title, name).
      const PythonLiteral& label = field.items[0];
      const std::string& name = label.items.empty() ? label.text : label.items.back().text;
      require(prefix.size() + name.size() <= kMostNameBytes);
      const Dimensions shape = field.items.size() == 3 ? shape_of(field.items[2]) : Dimensions{};
      if (field.items[1].kind == Kind::string) {
        add_field(name.empty() ? name : prefix + name, scalar_of(field.items[1].text), shape);
      } else if (shape.empty()) {
        add_fields(field.items[1], prefix + name + "/");
      } else {
        file_.fail(fmt::format("has an array of records in its field {}. Save their fields apart.",
                               quote(prefix + name)));
      }
    }
  }

  /// One with no name is padding.
  void add_field(const std::string& name, const Scalar& scalar, const Dimensions& shape) {
    Dimensions in_bytes = shape;
    in_bytes.push_back(scalar.bytes);
    const std::optional<std::int64_t> bytes = element_count(in_bytes);
    if (!bytes || records_.record_bytes + *bytes > kMostBytesAtOnce) {
      file_.fail("has records over the limit of 1 GiB each. Check what wrote it.");
    }
    if (!name.empty()) {
      require(names_.insert(name).second);
      const Column column{name, scalar.type.value_or(ElementType::uint8), shape};
      records_.fields.push_back(
          {{column, records_.record_bytes, scalar.is_big_endian}, scalar.why_unreadable});
    }
    records_.record_bytes += *bytes;
  }

  ArrayFile& file_;
  ArrayHeader records_;
  std::set<std::string> names_;
};

}  // namespace

bool is_npy(std::string_view head) {
  return !head.empty() && kSignature.starts_with(head.substr(0, kSignature.size()));
}

ArrayHeader read_npy_header(ArrayFile& file) { return HeaderReader{file}.read(); }

TablePtr open_npy(const Path& path, const std::vector<std::string>& columns) {
  ArrayFile file{path};
  return file.table(read_npy_header(file), columns);
}

}  // namespace baton::detail
