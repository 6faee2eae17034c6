#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.hpp"
#include "data/arrow_library.hpp"

// Arrow decodes JSON Lines. This cuts a file into blocks for it, and keeps from it what it would
// misread, or could not read in bounded memory.
namespace baton::detail {

/// Consecutive lines. Each call throws Error with a cause that names the line.
class JsonBlock {
 public:
  /// It takes only the members that `columns` are in, or with none all. They must outlive it.
  explicit JsonBlock(const std::vector<std::string>& columns) : columns_(&columns) {}

  /// A blank one is no row.
  void add_line(std::string_view line, std::int64_t number);
  void parse(ArrowBatch& into) const;

  [[nodiscard]] std::int64_t rows() const { return std::ssize(lines_); }
  [[nodiscard]] std::int64_t first_line() const { return lines_.front(); }
  /// About what it takes once it is decoded.
  [[nodiscard]] std::int64_t bytes() const;

 private:
  enum class Share : std::uint8_t { none, some, all };

  /// How much of the member with this name, which ends in "/", is taken.
  [[nodiscard]] Share share_of(const std::string& name) const;
  /// Copies what is taken of the object or the list at `at`, whose members' names begin with
  /// `prefix`. Returns where that ends.
  std::size_t select(std::string_view line, std::size_t at, const std::string& prefix, int depth);
  /// Copies a value, and notes its keys and numbers. Returns where it ends: at a comma or a bracket
  /// after it.
  std::size_t scan_value(std::string_view line, std::size_t at, std::string_view key,
                         bool is_taken);
  /// Past the string or number at `at`. A string that is a key becomes `key`.
  std::size_t scan_token(std::string_view line, std::size_t at, std::string_view& key,
                         bool is_taken);
  void note_key(std::string_view key);
  [[noreturn]] void fail(std::string_view cause) const;

  const std::vector<std::string>* columns_;
  std::string text_;
  std::vector<std::int64_t> lines_;  ///< The number of each row's.
  std::set<std::string, std::less<>> keys_;
  std::set<std::string> long_keys_;  ///< Those with a whole number that a double cannot hold.
  std::int64_t values_ = 0;
};

/// Hands over the blocks of a file, which may be gzipped, with the range of the text that each has.
/// Stored orders depend on where they end.
void cut_json_lines(
    const Path& path, const std::vector<std::string>& columns,
    const std::function<void(const JsonBlock&, std::int64_t begin, std::int64_t end)>& take);

/// Decodes such a range.
void parse_json_lines(std::string_view text, const std::vector<std::string>& columns,
                      ArrowBatch& into);

}  // namespace baton::detail
