#pragma once

#include "formats/csv_text.hpp"

namespace baton::detail::csv {

/// A column that a file gives.
struct Field {
  enum class Type : std::uint8_t { boolean, whole, real, text };

  std::string name;
  std::size_t cell = 0;  ///< Its place in a row.
  Type type = Type::text;
  bool is_mostly_numbers = false;
  std::string why_not_real{};  ///< Sentences that say why float64 cannot hold it, if so.
};

/// Decides a column's type, from all of its cells.
class ColumnSurvey {
 public:
  /// `text` is a bare cell. With a `decimal_mark` of 0, it notes the numbers that depend on one.
  void add(std::int64_t line, std::string_view text, char decimal_mark, char delimiter);

  /// Fills in all but the name and the place. Throws Error if a number is ambiguous.
  void describe(const TextFile& text, bool allows_spaces, Field& field) const;

  [[nodiscard]] bool is_empty() const { return is_empty_; }
  /// Whether the last number is the sum of those above it.
  [[nodiscard]] bool ends_with_sum() const;

 private:
  /// The first cell of some kind.
  struct Example {
    std::int64_t line = 0;
    std::string text;

    void note(std::int64_t at_line, std::string_view cell) {
      if (line == 0) *this = {at_line, std::string{cell.substr(0, 100)}};
    }
    explicit operator bool() const { return line > 0; }
  };

  Example word_;
  Example boolean_;
  Example long_whole_;  ///< One that float64 would round.
  Example ambiguous_;   ///< Another number with each decimal mark.
  Example spaced_;      ///< As "12 345", which may be a list.
  bool is_empty_ = true;
  bool has_whole_ = false;
  bool has_huge_ = false;
  bool has_real_ = false;
  bool has_missing_ = false;
  std::int64_t lead_ = 0;  ///< Of the cells that are meant as numbers over the other words.
  double sum_ = 0;
  double last_ = 0;
};

}  // namespace baton::detail::csv
