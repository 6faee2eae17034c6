#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "contents.hpp"
#include "core/file_system.hpp"

namespace baton::detail::csv {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// `narrow` is UTF-8, or any other encoding that extends ASCII.
enum class Encoding : std::uint8_t { narrow, utf16_little, utf16_big, utf32 };

Encoding encoding_of(std::string_view head);

/// A text file, which may be gzipped. Offsets count the bytes of its unpacked contents, in their
/// own encoding. Thread-safe.
class Text {
 public:
  explicit Text(Path path);

  /// The offset after the byte order mark.
  [[nodiscard]] std::int64_t begin() const { return begin_; }
  [[nodiscard]] std::int64_t size() const { return size_; }

  /// Appends the bytes from `begin` to `end`, with UTF-16 turned into UTF-8. Returns the offset
  /// that it reached, which is past `end` if that lies inside a character.
  std::int64_t append(std::int64_t begin, std::int64_t end, std::string& out) const;
  /// How many of the file's bytes gave `decoded`.
  [[nodiscard]] std::int64_t stored_size(std::string_view decoded) const;

  /// Throws Error: "<path> <cause>".
  [[noreturn]] void fail(std::string_view cause) const;
  /// Throws Error: "line <line> of <path> <cause>".
  [[noreturn]] void fail_at(std::int64_t line, std::string_view cause) const;
  [[noreturn]] void fail_changed() const;
  /// The path, in quotes.
  [[nodiscard]] std::string name() const;

 private:
  void append_stored(std::int64_t begin, std::int64_t end, std::string& out) const;

  Path path_;
  ContentsPtr contents_;
  Encoding encoding_ = Encoding::narrow;
  std::int64_t begin_ = 0;
  std::int64_t size_ = 0;
};

/// `text` if it is UTF-8. Otherwise it is taken for Windows-1252, as Excel writes in the West.
std::string to_utf8(std::string_view text);

/// A cell or a line in quotes, for a message, and cut short if it is long.
std::string excerpt(std::string_view text);

}  // namespace baton::detail::csv
