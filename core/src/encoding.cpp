#include "core/encoding.hpp"

#include <iconv.h>

#include <cstdint>

#include "core/text.hpp"

namespace baton::detail {
namespace {

/// Bytes that cannot be converted stay as they are, for the reader to refuse.
std::string convert(std::string bytes, const char* encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return bytes;
  std::string text(3 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  ::iconv(converter, &in, &in_left, &out, &out_left);
  ::iconv_close(converter);
  text.resize(text.size() - out_left);
  return in_left == 0 ? text : bytes;
}

}  // namespace

std::string to_utf8(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    return convert(std::move(bytes), "UTF-16");
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return is_utf8(bytes) ? bytes : convert(std::move(bytes), "WINDOWS-1252");
}

}  // namespace baton::detail
