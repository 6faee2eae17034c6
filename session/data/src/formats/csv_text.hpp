#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/file_system.hpp"
#include "random_access.hpp"

namespace baton::detail::csv {

/// A text file, which may be gzipped. Offsets count the bytes of its unpacked contents, in their
/// own encoding. Thread-safe.
class TextFile {
 public:
  explicit TextFile(Path path);

  /// The offset after the byte order mark.
  [[nodiscard]] std::int64_t begin() const { return begin_; }
  [[nodiscard]] std::int64_t size() const { return size_; }

  /// Appends the bytes from `begin` to `end`, with UTF-16 turned into UTF-8. Returns the offset
  /// that it reached, which is before `end` if that lies inside a character.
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
  RandomAccessPtr contents_;
  std::string encoding_;
  bool is_utf16_ = false;
  std::int64_t begin_ = 0;
  std::int64_t size_ = 0;
};

/// A cell or a line in quotes, for a message, and cut short if it is long.
std::string excerpt(std::string_view text);

}  // namespace baton::detail::csv
