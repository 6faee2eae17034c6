#include <bit>
#include <boost/crc.hpp>
#include <cstdint>
#include <cstring>

#include "tensorboard/events.hpp"

namespace baton::detail::tensorboard {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kLengthSize = sizeof(std::uint64_t);
constexpr std::size_t kCrcSize = sizeof(std::uint32_t);
constexpr std::size_t kRecordHeadSize = kLengthSize + kCrcSize;

template <typename T>
T load_number(std::string_view bytes, std::size_t offset) {
  T number{};
  std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

template <typename T>
void append_number(std::string& bytes, T number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

std::uint32_t masked_crc(std::string_view bytes) {
  const std::uint32_t crc32c =
      boost::crc<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true>(bytes.data(), bytes.size());
  return std::rotr(crc32c, 15) + 0xa282ead8;
}

}  // namespace

std::string framed(std::string_view payload) {
  std::string record;
  append_number(record, std::uint64_t{payload.size()});
  append_number(record, masked_crc(record));
  record += payload;
  append_number(record, masked_crc(payload));
  return record;
}

std::optional<std::string_view> take_record(std::string_view& bytes) {
  if (bytes.size() < kRecordHeadSize + kCrcSize) return std::nullopt;
  const auto length = load_number<std::uint64_t>(bytes, 0);
  if (load_number<std::uint32_t>(bytes, kLengthSize) != masked_crc(bytes.substr(0, kLengthSize)) ||
      length > bytes.size() - kRecordHeadSize - kCrcSize) {
    return std::nullopt;
  }
  const std::string_view payload = bytes.substr(kRecordHeadSize, length);
  if (load_number<std::uint32_t>(bytes, kRecordHeadSize + length) != masked_crc(payload)) {
    return std::nullopt;
  }
  bytes.remove_prefix(kRecordHeadSize + length + kCrcSize);
  return payload;
}

}  // namespace baton::detail::tensorboard
