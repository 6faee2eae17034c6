#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// The one place where a file's bytes become UTF-8, through iconv. It keeps no state, so any thread
// may call it. What an encoding does not define becomes U+FFFD. Throws Error if iconv lacks one.
//
// The encoding is told by rule, as the manual states it. Statistical detectors silently misread
// short files: of 100 with one accented word or sign, uchardet got 45 wrong in UTF-8 and 25 in
// Windows-1252, and ICU 4 and 13.
namespace baton::detail {

inline constexpr std::string_view kByteOrderMark = "\uFEFF";

/// `narrow` is UTF-8 or Windows-1252, which agree on ASCII.
enum class Encoding : std::uint8_t { narrow, utf16_little, utf16_big, utf32 };

/// From a file's first four bytes.
Encoding encoding_of(std::string_view head);

/// Narrow text: itself if it is UTF-8, and otherwise read as Windows-1252.
std::string to_utf8(std::string_view text);

/// Appends a piece of a UTF-16 file, and returns the number of bytes that it took. A character that
/// is cut off at the end is left for the next piece, unless there is nothing else.
std::size_t append_from_utf16(std::string& out, std::string_view bytes, Encoding encoding);

/// A whole file, without its byte order mark.
std::string decode_text_file(std::string_view bytes);

}  // namespace baton::detail
