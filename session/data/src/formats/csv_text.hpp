#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/file_system.hpp"
#include "random_access.hpp"

namespace baton::detail::csv {

/// A text file. One that is gzipped or in UTF-16 is held in memory, unpacked and in UTF-8, and
/// offsets count those bytes. Thread-safe.
class TextFile {
 public:
  explicit TextFile(Path path);

  /// The offset after the byte order mark.
  [[nodiscard]] std::int64_t begin() const { return begin_; }
  [[nodiscard]] std::int64_t size() const { return size_; }

  void append(std::int64_t offset, std::int64_t count, std::string& out) const;

  /// Throws Error: "<path> <cause>".
  [[noreturn]] void fail(std::string_view cause) const;
  /// Throws Error: "line <line> of <path> <cause>".
  [[noreturn]] void fail_at(std::int64_t line, std::string_view cause) const;
  [[noreturn]] void fail_changed() const;
  /// The path, in quotes.
  [[nodiscard]] std::string name() const;

 private:
  Path path_;
  RandomAccessPtr contents_;
  std::int64_t begin_ = 0;
  std::int64_t size_ = 0;
};

/// A cell or a line in quotes, for a message, and cut short if it is long.
std::string excerpt(std::string_view text);

}  // namespace baton::detail::csv
