#include "session/src/data/idx.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "core/src/text.hpp"
#include "session/src/data/input.hpp"

namespace baton::detail {
namespace {

constexpr std::size_t kMostDimensions = 32;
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

std::int64_t physical_memory() { return ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE); }

void from_big_endian(std::vector<std::byte>& values, std::int64_t width) {
  if (std::endian::native == std::endian::big || width == 1) return;
  for (auto value = values.begin(); value != values.end(); value += width) {
    std::reverse(value, value + width);
  }
}

class IdxReader {
 public:
  explicit IdxReader(const Path& path) : input_(open_input(path)), name_(quote(path.string())) {}

  TablePtr read() {
    read_header();
    const auto values = std::make_shared<std::vector<std::byte>>(read_values(checked_size()));
    from_big_endian(*values, size_of(type_));
    return memory_table({values, values->data()}, shape_.front(),
                        {kOnlyColumn, type_, {shape_.begin() + 1, shape_.end()}});
  }

 private:
  std::array<std::uint8_t, kWordSize> read_word() {
    std::array<std::uint8_t, kWordSize> word{};
    if (input_->read(std::as_writable_bytes(std::span{word})) < kWordSize) {
      fail("is cut short: it ends inside its header. Copy or download it again.");
    }
    return word;
  }

  void read_header() {
    const auto magic = read_word();
    const std::optional<ElementType> type = type_with_code(magic[2]);
    if (!type) {
      fail(
          fmt::format("is not an IDX file, or is damaged: 0x{:02X} is no element type.", magic[2]));
    }
    type_ = *type;
    if (magic[3] == 0 || magic[3] > kMostDimensions) {
      fail(fmt::format("has {} dimensions, and an IDX dataset needs 1 to {}.", magic[3],
                       kMostDimensions));
    }
    shape_.resize(magic[3]);
    for (std::int64_t& extent : shape_) {
      for (const std::uint8_t byte : read_word()) extent = (extent * 256) + byte;
    }
  }

  /// The bytes of values that the header promises, checked as far as can be without reading them.
  [[nodiscard]] std::int64_t checked_size() const {
    const std::optional<std::int64_t> count = element_count(shape_);
    if (!count) fail(fmt::format("is damaged: no file could hold the {} in its header.", claim()));
    if (*count == 0)
      fail(fmt::format("is empty: its header says {}. Check what wrote it.", claim()));

    const std::int64_t size = *count * size_of(type_);
    if (const std::optional<std::int64_t> total = input_->size()) {
      const std::int64_t present = *total - (kWordSize * (1 + std::ssize(shape_)));
      if (present < size) fail_short(size, present);
      if (present > size) fail_long();
    }
    if (const std::int64_t memory = physical_memory(); memory > 0 && size > memory) {
      fail(fmt::format(
          "is too large or damaged: its header says {}, which is {} bytes, and this host has {} "
          "bytes of memory. IDX files are read whole.",
          claim(), size, memory));
    }
    return size;
  }

  std::vector<std::byte> read_values(std::int64_t size) {
    // Where only the header vouches for the size, memory grows as the data really arrives.
    constexpr std::int64_t kFirstPiece = std::int64_t{1} << 20;
    std::vector<std::byte> values;
    while (std::ssize(values) < size) {
      const std::int64_t done = std::ssize(values);
      const std::int64_t goal =
          input_->size() ? size : std::min(size, std::max(kFirstPiece, 4 * done));
      values.reserve(static_cast<std::size_t>(goal));  // Alone, `resize` may take up to double.
      values.resize(static_cast<std::size_t>(goal));
      const std::int64_t present = done + input_->read({values.begin() + done, values.end()});
      if (present < goal) fail_short(size, present);
    }
    // This also reaches a gzip file's checksum.
    std::array<std::byte, 1> extra{};
    if (input_->read(extra) > 0) fail_long();
    return values;
  }

  [[nodiscard]] std::string claim() const { return describe(type_, shape_); }

  [[noreturn]] void fail_short(std::int64_t size, std::int64_t present) const {
    fail(fmt::format(
        "is cut short: its header says {}, which is {} bytes, but {} follow. Copy or download it "
        "again.",
        claim(), size, present));
  }

  [[noreturn]] void fail_long() const {
    fail(fmt::format(
        "has trailing bytes after the {} that its header says. Check what wrote it, or copy it "
        "again.",
        claim()));
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw Error(fmt::format("{} {}", name_, cause));
  }

  std::unique_ptr<Input> input_;
  std::string name_;
  ElementType type_ = ElementType::uint8;
  Extents shape_;
};

}  // namespace

bool is_idx(std::string_view head) {
  return !head.empty() && std::ranges::all_of(head.substr(0, 2), [](char c) { return c == 0; });
}

TablePtr read_idx(const Path& path) { return IdxReader{path}.read(); }

}  // namespace baton::detail
