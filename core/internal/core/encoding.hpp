#pragma once

#include <string>
#include <string_view>

// ICU turns a file's bytes into text. Any thread may call these. They throw Error if ICU fails.
namespace baton::detail {

inline constexpr std::string_view kByteOrderMark = "\uFEFF";

/// ICU's name for the Unicode encoding that it finds in `bytes`, or else "windows-1252".
std::string detect_encoding(std::string_view bytes);

/// What the encoding does not define becomes U+FFFD. A byte order mark stays.
std::string to_utf8(std::string_view bytes, const std::string& encoding);
inline std::string to_utf8(std::string_view bytes) {
  return to_utf8(bytes, detect_encoding(bytes));
}

}  // namespace baton::detail
