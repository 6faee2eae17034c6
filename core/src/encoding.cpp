#include "core/encoding.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <cerrno>

#include "core/text.hpp"

namespace baton::detail {
namespace {

/// `unit` is the size of the encoding's code unit. Returns the number of bytes taken.
std::size_t append_converted(std::string& out, std::string_view bytes, const char* encoding,
                             std::size_t unit) {
  std::size_t room = kReplacementCharacter.size() * ((bytes.size() + unit - 1) / unit);
  out.resize(out.size() + room);
  char* to = out.data() + out.size() - room;
  char* from = const_cast<char*>(bytes.data());  // iconv only reads it.
  std::size_t left = bytes.size();

  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw Error(fmt::format("this system's iconv cannot read {}. Use UTF-8.", encoding));
  }
  while (::iconv(converter, &from, &left, &to, &room) != 0 && left > 0) {
    if (errno == EINVAL && left < bytes.size()) break;
    to = std::ranges::copy(kReplacementCharacter, to).out;
    room -= kReplacementCharacter.size();
    from += std::min(unit, left);
    left -= std::min(unit, left);
  }
  ::iconv_close(converter);
  out.resize(out.size() - room);
  return bytes.size() - left;
}

}  // namespace

Encoding encoding_of(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.starts_with("\xFF\xFE\0\0"sv) || head.starts_with("\0\0\xFE\xFF"sv)) {
    return Encoding::utf32;
  }
  if (head.starts_with("\xFF\xFE")) return Encoding::utf16_little;
  if (head.starts_with("\xFE\xFF")) return Encoding::utf16_big;
  // With no mark, ASCII letters at the start give UTF-16 away.
  const auto is_ascii = [&](std::size_t i) { return head[i] >= '\t' && head[i] <= '~'; };
  if (head.size() >= 4) {
    if (is_ascii(0) && head[1] == 0 && is_ascii(2) && head[3] == 0) return Encoding::utf16_little;
    if (head[0] == 0 && is_ascii(1) && head[2] == 0 && is_ascii(3)) return Encoding::utf16_big;
  }
  return Encoding::narrow;
}

std::string to_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string{text};
  std::string out;
  append_converted(out, text, "WINDOWS-1252", 1);
  return out;
}

std::size_t append_from_utf16(std::string& out, std::string_view bytes, Encoding encoding) {
  return append_converted(out, bytes, encoding == Encoding::utf16_big ? "UTF-16BE" : "UTF-16LE", 2);
}

std::string decode_text_file(std::string_view bytes) {
  const Encoding encoding = encoding_of(bytes);
  if (encoding == Encoding::narrow || encoding == Encoding::utf32) {
    return to_utf8(bytes.substr(bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  }
  std::string text;
  while (!bytes.empty()) bytes.remove_prefix(append_from_utf16(text, bytes, encoding));
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

}  // namespace baton::detail
