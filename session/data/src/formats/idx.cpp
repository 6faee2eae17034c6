#include <fmt/core.h>

#include <algorithm>

#include "formats/array_file.hpp"
#include "formats/formats.hpp"

namespace baton::detail {
namespace {

constexpr std::int64_t kWordSize = 4;

std::optional<ElementType> type_with_code(std::uint8_t code) {
  switch (code) {
    case 0x08:
      return ElementType::uint8;
    case 0x09:
      return ElementType::int8;
    case 0x0B:
      return ElementType::int16;
    case 0x0C:
      return ElementType::int32;
    case 0x0D:
      return ElementType::float32;
    case 0x0E:
      return ElementType::float64;
    default:
      return std::nullopt;
  }
}

std::int64_t extent_in(std::string_view word) {
  std::int64_t extent = 0;
  for (const char byte : word) extent = (extent * 256) + static_cast<std::uint8_t>(byte);
  return extent;
}

}  // namespace

bool is_idx(std::string_view head) {
  return !head.empty() && std::ranges::all_of(head.substr(0, 2), [](char c) { return c == 0; });
}

bool is_whole_idx(std::string_view head, std::optional<std::int64_t> size) {
  if (!is_idx(head) || std::ssize(head) < kWordSize) return false;
  const std::optional<ElementType> type = type_with_code(static_cast<std::uint8_t>(head[2]));
  Dimensions shape(static_cast<std::uint8_t>(head[3]));
  const std::int64_t header_bytes = kWordSize * (1 + std::ssize(shape));
  if (!type || shape.empty() || std::ssize(head) < header_bytes) return false;
  for (std::int64_t& extent : shape) {
    head.remove_prefix(kWordSize);
    extent = extent_in(head.substr(0, kWordSize));
  }
  const std::optional<std::int64_t> count = element_count(shape);
  return count && (!size || *size == header_bytes + (*count * size_of(*type)));
}

TablePtr open_idx(const Path& path, const std::vector<std::string>& columns) {
  ArrayFile file{path};
  const std::string magic = file.read_header(kWordSize);
  const auto code = static_cast<std::uint8_t>(magic[2]);
  const std::optional<ElementType> type = type_with_code(code);
  if (!type) {
    file.fail(fmt::format("is not an IDX file, or is damaged: 0x{:02X} is no element type.", code));
  }
  Dimensions shape(static_cast<std::uint8_t>(magic[3]));
  if (shape.empty() || shape.size() > kMostDimensions) {
    file.fail(fmt::format("has {} dimensions, and an IDX dataset needs 1 to {}.", shape.size(),
                          kMostDimensions));
  }
  for (std::int64_t& extent : shape) extent = extent_in(file.read_header(kWordSize));
  const ArrayHeader header = file.plain_header(*type, shape, /*is_big_endian=*/true);
  if (element_count(shape) == 0) {
    file.fail(
        fmt::format("is empty: its header says {}. Check what wrote it.", header.type_and_shape));
  }
  return file.table(header, columns);
}

}  // namespace baton::detail
