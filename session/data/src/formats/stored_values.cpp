#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "formats/array_file.hpp"

namespace baton::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

// With a constant width, the compiler swaps whole words.
template <std::ptrdiff_t kWidth>
void reverse_each(std::span<std::byte> values) {
  for (auto value = values.begin(); value != values.end(); value += kWidth) {
    std::reverse(value, value + kWidth);
  }
}

}  // namespace

std::string why_samples_unreadable(const Column& column) {
  const std::optional<std::int64_t> count = element_count(column.sample_shape);
  if (count > 0 && *count * size_of(column.type) <= kMostBytesAtOnce) return "";
  return fmt::format("holds samples of {}, {}", describe(column.type, column.sample_shape),
                     count == 0 ? "which are empty" : "over the limit of 1 GiB each");
}

void make_native(std::span<std::byte> values, ElementType type, bool is_big_endian) {
  if (type == ElementType::boolean) {
    for (std::byte& value : values) value = std::min(value, std::byte{1});
  }
  if (!is_big_endian) return;
  const std::int64_t width = size_of(type);
  if (width == 2) reverse_each<2>(values);
  if (width == 4) reverse_each<4>(values);
  if (width == 8) reverse_each<8>(values);
  if (width == 16) reverse_each<16>(values);
}

}  // namespace baton::detail
