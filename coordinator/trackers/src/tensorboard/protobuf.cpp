#include "tensorboard/protobuf.hpp"

#include <array>
#include <bit>
#include <cstring>

namespace baton::detail::tensorboard {
namespace {

enum class ProtoType : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

constexpr std::size_t kLongestVarint = 10;

std::uint64_t proto_key(ProtoField field, ProtoType type) {
  return (std::uint64_t{field} << 3) | static_cast<std::uint8_t>(type);
}

/// Seven bits a byte, lowest first. A set top bit says that more follow.
void append_varint(std::string& out, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7) out += static_cast<char>(number | 0x80);
  out += static_cast<char>(number);
}

std::optional<std::uint64_t> take_varint(std::string_view& bytes) {
  std::uint64_t number = 0;
  for (std::size_t i = 0; i < bytes.size() && i < kLongestVarint; ++i) {
    const auto byte = static_cast<std::uint8_t>(bytes[i]);
    number |= std::uint64_t{byte & 0x7FU} << (7 * i);
    if (byte < 0x80) {
      bytes.remove_prefix(i + 1);
      return number;
    }
  }
  return std::nullopt;
}

template <typename Number>
void append_fixed_width(std::string& out, Number number) {
  static_assert(std::endian::native == std::endian::little);
  out.append(std::bit_cast<std::array<char, sizeof number>>(number).data(), sizeof number);
}

}  // namespace

ProtoWriter::ProtoWriter(ProtoWriter& parent, ProtoField field)
    : out_{parent.out_}, field_start_{out_->size()} {
  append_varint(*out_, proto_key(field, ProtoType::bytes));
  out_->append(kLongestVarint, '\0');  // Room for the length, so that closing allocates nothing.
  content_start_ = out_->size();
}

void ProtoWriter::add_integer(ProtoField field, std::int64_t number) {
  append_varint(*out_, proto_key(field, ProtoType::varint));
  append_varint(*out_, static_cast<std::uint64_t>(number));
}

void ProtoWriter::add_float(ProtoField field, float number) {
  append_varint(*out_, proto_key(field, ProtoType::fixed32));
  append_fixed_width(*out_, number);
}

void ProtoWriter::add_double(ProtoField field, double number) {
  append_varint(*out_, proto_key(field, ProtoType::fixed64));
  append_fixed_width(*out_, number);
}

void ProtoWriter::add_bytes(ProtoField field, std::string_view bytes) {
  append_varint(*out_, proto_key(field, ProtoType::bytes));
  append_varint(*out_, bytes.size());
  out_->append(bytes);
}

void ProtoWriter::close() {
  if (content_start_ == 0) return;
  if (out_->size() == content_start_) {
    out_->resize(field_start_);
  } else {
    std::string length;
    append_varint(length, out_->size() - content_start_);
    out_->replace(content_start_ - kLongestVarint, kLongestVarint, length);
  }
  content_start_ = 0;
}

std::optional<std::int64_t> ProtoReader::take_integer(ProtoField field) {
  std::string_view rest = rest_;
  if (take_varint(rest) != proto_key(field, ProtoType::varint)) return std::nullopt;
  const auto number = take_varint(rest);
  if (!number) return std::nullopt;
  rest_ = rest;
  return static_cast<std::int64_t>(*number);
}

std::optional<double> ProtoReader::take_double(ProtoField field) {
  std::string_view rest = rest_;
  double number = 0;
  if (take_varint(rest) != proto_key(field, ProtoType::fixed64) || rest.size() < sizeof number) {
    return std::nullopt;
  }
  std::memcpy(&number, rest.data(), sizeof number);
  rest_ = rest.substr(sizeof number);
  return number;
}

std::optional<std::string_view> ProtoReader::take_bytes(ProtoField field) {
  std::string_view rest = rest_;
  if (take_varint(rest) != proto_key(field, ProtoType::bytes)) return std::nullopt;
  const auto size = take_varint(rest);
  if (!size || *size > rest.size()) return std::nullopt;
  rest_ = rest.substr(*size);
  return rest.substr(0, *size);
}

}  // namespace baton::detail::tensorboard
