#include "formats/csv_column.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "formats/csv_cell.hpp"

namespace baton::detail::csv {
namespace {

/// Whether a word stands where a number is meant: "1,5", "$5", "12 kg", "(0.75)", "#DIV/0!" or "-".
bool is_near_number(std::string_view word) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::size_t kLongestAffix = 5;
  if (word == "-" || word == "." || (word.starts_with('#') && word.ends_with('!'))) return true;
  const std::size_t first = word.substr(0, kLongestAffix).find_first_of(kDigits);
  if (first == std::string::npos || !words_of(word.substr(0, first)).empty()) return false;
  const std::size_t end = word.find_last_of(kDigits) + 1;
  return word.size() - end <= kLongestAffix &&
         parse_with_any_mark(word.substr(first, end - first)).has_value();
}

}  // namespace

void ColumnSurvey::add(std::int64_t line, std::string_view text, char decimal_mark,
                       char delimiter) {
  constexpr std::int64_t kLargestExact = std::int64_t{1} << 53U;
  const Cell cell = parse_cell(text, decimal_mark != 0 ? decimal_mark : '.');
  is_empty_ = is_empty_ && text.empty();
  last_ = cell.has_value() ? cell.real : 0;
  sum_ += last_;
  if (cell.kind == CellKind::missing) {
    has_missing_ = true;
    return;
  }
  lead_ += cell.has_value() || is_near_number(text) ? 1 : -1;
  if (cell.kind == CellKind::word || cell.kind == CellKind::boolean) {
    (cell.kind == CellKind::word ? word_ : boolean_).note(line, text);
    return;
  }

  (cell.kind == CellKind::real ? has_real_ : has_whole_) = true;
  has_huge_ = has_huge_ || cell.kind == CellKind::huge;
  if (cell.kind == CellKind::huge ||
      (cell.kind == CellKind::whole &&
       (cell.whole > kLargestExact || cell.whole < -kLargestExact))) {
    long_whole_.note(line, text);
  }
  if (!has_real_ && text.find(' ') != std::string::npos) spaced_.note(line, text);
  // Those who write points between thousands do not part cells with commas or spaces.
  if (decimal_mark == 0 &&
      text.find_first_of(delimiter == ',' || delimiter == ' ' ? "," : ",.") != std::string::npos &&
      parse_cell(text, ',').has_value()) {
    ambiguous_.note(line, text);
  }
}

bool ColumnSurvey::ends_with_sum() const {
  return last_ != 0 && std::abs(sum_ - (2 * last_)) <= 1e-4 * std::abs(last_);
}

void ColumnSurvey::describe(const TextFile& text, bool allows_spaces, Field& field) const {
  const auto blame = [&](const Example& cell, std::string_view cause) {
    field.why_not_real = fmt::format("Column {} of {} has {} on line {}, {}", quote(field.name),
                                     text.name(), excerpt(cell.text), cell.line, cause);
  };
  field.is_mostly_numbers = lead_ > 0 || (lead_ == 0 && word_);
  if (word_) {
    blame(word_, parse_with_any_mark(word_.text).has_value()
                     ? "which has the other decimal mark. Set .decimal_mark if it is a number."
                     : "which is not a number. Correct the cell, or empty it to get NaN.");
  } else if (ambiguous_) {
    text.fail_at(ambiguous_.line,
                 fmt::format("has {}, and the first rows do not show whether that is a decimal "
                             "mark or parts the thousands. Set .decimal_mark to '.' or ','.",
                             excerpt(ambiguous_.text)));
  } else if (boolean_ && (has_whole_ || has_real_)) {
    blame(boolean_, "but numbers on others. Write all of it in one way.");
  } else if (has_real_) {
    field.type = Field::Type::real;
  } else if (spaced_ && !allows_spaces) {
    blame(spaced_, "which may be a list. Set .decimal_mark if it is one number.");
  } else if (long_whole_) {
    blame(long_whole_,
          "which would lose digits in float64, and int64 cannot hold all the cells. "
          "Add a decimal mark to it to have them rounded.");
    if (!has_huge_ && !has_missing_) field.type = Field::Type::whole;
  } else {
    field.type = has_missing_ ? Field::Type::real
                 : boolean_   ? Field::Type::boolean
                              : Field::Type::whole;
  }
}

}  // namespace baton::detail::csv
