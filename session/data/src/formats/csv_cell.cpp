#include "formats/csv_cell.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "core/text.hpp"

namespace baton::detail::csv {
namespace {

constexpr std::string_view kMinusSign = "\u2212";
/// The last two are a no-break space and an apostrophe in Windows-1252.
constexpr auto kGroupMarks = std::to_array<std::string_view>(
    {".", ",", " ", "'", "\u00A0", "\u2009", "\u202F", "\u2019", "\xA0", "\x92"});
constexpr auto kMissing = std::to_array<std::string_view>(
    {"na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "?"});

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::size_t leading_digits(std::string_view text) {
  std::size_t count = 0;
  while (count < text.size() && is_digit(text[count])) ++count;
  return count;
}

/// Of text that is all of a number as C writes it, with no plus sign.
Cell parse_plain(std::string_view text) {
  const char* const begin = text.data();
  const char* const end = begin + text.size();
  Cell cell;
  if (const auto [stop, error] = std::from_chars(begin, end, cell.whole); stop != end) {
    cell.kind = CellKind::real;
  } else if (error != std::errc{}) {
    cell.kind = CellKind::huge;
  } else {
    const bool is_minus_zero = cell.whole == 0 && text.front() == '-';
    return {CellKind::whole, cell.whole, is_minus_zero ? -0.0 : static_cast<double>(cell.whole)};
  }

  auto outcome = std::from_chars(begin, end, cell.real);
  if (outcome.ptr == end && outcome.ec == std::errc::result_out_of_range) {
    long double wide = 0;  // It rounds to zero or to infinity.
    outcome = std::from_chars(begin, end, wide);
    const double magnitude = wide > -1 && wide < 1 ? 0 : std::numeric_limits<double>::infinity();
    cell.real = wide < 0 ? -magnitude : magnitude;
  }
  return outcome.ptr == end && outcome.ec == std::errc{} ? cell : Cell{};
}

/// Moves the digits before the decimal mark from `text` to `plain`, without the marks between them.
void take_whole_part(std::string_view& text, char decimal_mark, std::string& plain) {
  const std::size_t first = leading_digits(text);
  const bool may_have_groups = first >= 1 && first <= 3 && text.front() != '0';
  plain += text.substr(0, first);
  text.remove_prefix(first);
  if (!may_have_groups || text.empty() || text.front() == decimal_mark) return;
  for (const std::string_view mark : kGroupMarks) {
    if (!text.starts_with(mark)) continue;
    while (text.starts_with(mark) && leading_digits(text.substr(mark.size())) == 3) {
      plain += text.substr(mark.size(), 3);
      text.remove_prefix(mark.size() + 3);
    }
    // No one writes thousands marks before an exponent: 1.234e5 has a decimal point.
    if (!text.empty() && text.front() != decimal_mark) plain += '?';
    return;
  }
}

/// Of a number without its sign, spelled in any way that `parse_plain` may not know.
Cell parse_spelled(std::string_view text, bool is_negative, char decimal_mark) {
  std::string plain = is_negative ? "-" : "";
  take_whole_part(text, decimal_mark, plain);
  if (text == "," || plain.ends_with('?')) return {};
  for (const char c : text) {
    if (c == '.' && decimal_mark != '.') return {};
    // Fortran writes the exponent of a double with a D.
    plain += c == decimal_mark ? '.' : c == 'D' ? 'e' : c;
  }
  return parse_plain(plain);
}

Cell parse_word(std::string_view text, bool is_negative, std::string_view without_sign) {
  if (without_sign.size() > std::string_view{"infinity"}.size()) return {};
  const std::string word = lower_case(text);
  if (std::ranges::find(kMissing, word) != kMissing.end()) return {CellKind::missing};
  if (word == "true") return {CellKind::boolean, 1, 1};
  if (word == "false") return {CellKind::boolean, 0, 0};
  if (const std::string name = lower_case(without_sign); name == "inf" || name == "infinity") {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return {CellKind::real, 0, is_negative ? -kInfinity : kInfinity};
  }
  return {};
}

}  // namespace

Cell parse_cell(std::string_view text, char decimal_mark) {
  if (text.empty()) return {CellKind::missing};
  const bool has_minus_sign = text.starts_with(kMinusSign);
  const bool is_negative = text.front() == '-' || has_minus_sign;
  const std::size_t sign = has_minus_sign                       ? kMinusSign.size()
                           : is_negative || text.front() == '+' ? 1
                                                                : 0;
  const std::string_view digits = text.substr(sign);
  if (digits.empty() || (!is_digit(digits.front()) && digits.front() != decimal_mark)) {
    return parse_word(text, is_negative, digits);
  }
  if (decimal_mark == '.') {
    if (const Cell cell = parse_plain(text); cell.has_value()) return cell;
  }
  return parse_spelled(digits, is_negative, decimal_mark);
}

Cell parse_with_any_mark(std::string_view text) {
  const Cell cell = parse_cell(text, '.');
  return cell.kind == CellKind::word ? parse_cell(text, ',') : cell;
}

}  // namespace baton::detail::csv
