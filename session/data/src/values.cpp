#include "data/values.hpp"

#include <algorithm>

namespace baton::detail {
namespace {

std::span<const std::int64_t> nulls_between(std::span<const std::int64_t> nulls, std::int64_t begin,
                                            std::int64_t end) {
  return {std::ranges::lower_bound(nulls, begin), std::ranges::lower_bound(nulls, end)};
}

void fill_missing(std::span<std::byte> number, ElementType type) {
  const bool is_signed = to_string(type).starts_with("int");
  // With all bits set, a float of any width is NaN.
  std::ranges::fill(number,
                    is_signed || type == ElementType::boolean ? std::byte{0} : ~std::byte{0});
  if (is_signed) number.back() = std::byte{0x80};
}

}  // namespace

std::size_t Column::sample_bytes() const {
  std::int64_t bytes = size_of(type);
  for (const std::int64_t extent : sample_shape) bytes *= extent;
  return static_cast<std::size_t>(bytes);
}

std::string Column::describe_type() const {
  std::string text;
  for (std::size_t depth = 0; depth < list_depth; ++depth) text += "list of ";
  if (is_string()) return text + (kind == Kind::text ? "text" : "bytes");
  return text + (kind == Kind::time ? time_type : describe(type, sample_shape));
}

bool Values::Level::is_null(std::int64_t list) const {
  return std::ranges::binary_search(nulls, list);
}

void Values::Level::add_null() {
  nulls.push_back(std::ssize(starts) - 1);
  add(0);
}

Values::Values(const Column& column)
    : item_bytes(column.sample_bytes()), levels(column.list_depth + (column.is_string() ? 1 : 0)) {}

void Values::add_string(std::string_view text) {
  const auto added = std::as_bytes(std::span{text});
  bytes.insert(bytes.end(), added.begin(), added.end());
  levels.back().add(std::ssize(text));
}

void Values::add_nulls(ElementType type, std::int64_t count) {
  const auto width = static_cast<std::size_t>(size_of(type));
  for (std::int64_t done = 0; done < count; ++done) {
    nulls.push_back(std::ssize(bytes));
    bytes.resize(bytes.size() + width);
    fill_missing(std::span{bytes}.last(width), type);
  }
}

std::span<const std::byte> Values::items_of(std::int64_t list) const {
  const std::int64_t* const start = levels.back().starts.data() + list;
  return std::span{bytes}.subspan(static_cast<std::size_t>(start[0]) * item_bytes,
                                  static_cast<std::size_t>(start[1] - start[0]) * item_bytes);
}

std::span<const std::int64_t> Values::nulls_in(std::span<const std::byte> part) const {
  if (part.empty()) return {};
  const std::int64_t begin = part.data() - bytes.data();
  return nulls_between(nulls, begin, begin + std::ssize(part));
}

void Values::add(const Values& from, std::size_t level, std::int64_t begin, std::int64_t end) {
  if (level == levels.size()) {
    const auto width = static_cast<std::int64_t>(item_bytes);
    for (const std::int64_t null : nulls_between(from.nulls, begin * width, end * width))
      nulls.push_back(std::ssize(bytes) + null - (begin * width));
    bytes.insert(bytes.end(), from.bytes.begin() + (begin * width),
                 from.bytes.begin() + (end * width));
    return;
  }
  const std::int64_t* const starts = from.levels[level].starts.data();
  for (std::int64_t list = begin; list < end; ++list) {
    if (from.levels[level].is_null(list)) {
      levels[level].add_null();
    } else {
      levels[level].add(starts[list + 1] - starts[list]);
    }
  }
  add(from, level + 1, starts[begin], starts[end]);
}

}  // namespace baton::detail
