#include "tensorboard/records.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace baton::detail::tensorboard {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kLengthSize = sizeof(std::uint64_t);
constexpr std::size_t kCrcSize = sizeof(std::uint32_t);
constexpr std::size_t kRecordHeadSize = kLengthSize + kCrcSize;

/// Table `n` is the CRC-32C of a byte that `n` zero bytes follow.
constexpr auto kCrcTables = [] {
  std::array<std::array<std::uint32_t, 256>, 8> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78);
      table[byte] = crc;
    }
  }
  return tables;
}();

template <typename T>
T load_number(std::string_view bytes, std::size_t offset) {
  T number{};
  std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

template <typename T>
void store_number(std::string& bytes, std::size_t offset, T number) {
  std::memcpy(bytes.data() + offset, &number, sizeof number);
}

std::uint32_t masked_crc(std::string_view bytes) {
  std::uint32_t crc = 0xffffffff;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const std::uint64_t word = load_number<std::uint64_t>(bytes, 0) ^ crc;
    crc = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < 8; ++i) crc ^= kCrcTables[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const char byte : bytes) {
    crc = (crc >> 8) ^ kCrcTables[0][(crc ^ static_cast<std::uint8_t>(byte)) & 0xff];
  }
  return std::rotr(~crc, 15) + 0xa282ead8;
}

}  // namespace

std::size_t begin_record(std::string& out) {
  out.append(kRecordHeadSize, '\0');
  return out.size() - kRecordHeadSize;
}

void end_record(std::string& out, std::size_t start) {
  const std::size_t payload = start + kRecordHeadSize;
  const std::uint64_t length = out.size() - payload;
  out.append(kCrcSize, '\0');
  const std::string_view bytes = out;
  store_number(out, start, length);
  store_number(out, start + kLengthSize, masked_crc(bytes.substr(start, kLengthSize)));
  store_number(out, payload + length, masked_crc(bytes.substr(payload, length)));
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
