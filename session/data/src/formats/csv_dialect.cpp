#include "formats/csv_dialect.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/text.hpp"
#include "formats/csv_cell.hpp"

namespace baton::detail::csv {
namespace {

constexpr std::size_t kFewestLines = 8;
constexpr std::size_t kMostLines = 200;
constexpr std::size_t kEnoughBytes = std::size_t{1} << 18U;

/// Where the lines worth a look begin: at the last of the leading comments, which may be a header.
/// A line such as `sep=;` sets a `delimiter` that is 0.
Position skip_preamble(const TextFile& text, std::int64_t header_line, char& delimiter) {
  RecordReader reader{text, kWholeLines, {text.begin(), 1}, text.size()};
  Position comment{0, 0};
  while (const Record* record = reader.next()) {
    if (record->start.line == header_line) return record->start;
    const std::string_view line = record->text.substr(record->text.starts_with("\"s") ? 1 : 0);
    if (line.size() > 4 && lower_case(line.substr(0, 4)) == "sep=" && line[4] != '"' &&
        line.find_first_not_of(std::string{' ', '"', line[4]}, 5) == std::string::npos) {
      if (delimiter == 0) delimiter = line[4];
      comment.line = 0;
    } else if (line.starts_with("# ") || line.starts_with("##") || line == "#") {
      comment = record->start;
    } else if (header_line == 0 && !trim(line).empty()) {
      return comment.line > 0 ? comment : record->start;
    }
  }
  text.fail(header_line > 0 ? fmt::format("ends before line {}. Correct .header_line.", header_line)
                            : "has only empty lines and comments. Check what wrote it.");
}

char kind_letter(std::string_view cell) {
  if (cell.empty()) return ' ';
  const CellKind kind = parse_with_any_mark(cell).kind;
  return kind == CellKind::word ? 'w' : kind == CellKind::missing ? 'n' : 'v';
}

/// Fills in `dialect` by its delimiter. It keeps the lines that came before an Error.
void read_top(const TextFile& text, Position start, Dialect& dialect) {
  RecordReader reader{text, dialect.delimiter, start, text.size()};
  std::map<std::size_t, std::pair<int, int>> votes;  // For a width: lines with a value, and all.
  std::size_t bytes = 0;
  while (dialect.lines.size() < (bytes < kEnoughBytes ? kMostLines : kFewestLines)) {
    const Record* const record = reader.next();
    if (record == nullptr) break;
    if (are_empty(record->cells) && record->text != "\"\"") continue;
    Line& line = dialect.lines.emplace_back(Line{record->start, std::string{record->text}});
    for (const std::string_view cell : record->cells) {
      line.kinds += kind_letter(line.cells.emplace_back(bare(cell)));
    }
    // The words of a comment are parted by spaces too, but they are no cells.
    if (dialect.delimiter == ' ' && line.text.starts_with("# ")) line.kinds = "w";
    bytes += line.text.size();
    auto& vote = votes[line.kinds.size()];
    vote = {vote.first + (line.has('v') ? 1 : 0), vote.second + 1};
    if (vote > votes[dialect.width]) dialect.width = line.kinds.size();
  }
}

/// The lines of the usual width, and the values in them. Zeros if it does not part the cells.
std::pair<std::size_t, std::ptrdiff_t> score(const TextFile& text, Position start, char delimiter,
                                             char decimal_mark) {
  Dialect dialect{delimiter};
  try {
    read_top(text, start, dialect);
  } catch (const IoError&) {
    throw;
  } catch (const Error&) {
    // The quotes may be sound with another delimiter. With the chosen one, this comes up again.
  }
  std::ptrdiff_t values = 0;
  bool has_quotes = false;
  for (const Line* row : dialect.rows()) {
    values += std::ranges::count(row->kinds, 'v');
    has_quotes = has_quotes || row->text.find('"') != std::string::npos;
  }
  // Spaces part words too, and a decimal comma that is not in quotes parts nothing.
  if (delimiter == ' ' ? values == 0 : delimiter == decimal_mark && !has_quotes) return {};
  return {dialect.width > 1 ? dialect.rows().size() : 0, dialect.width > 1 ? values : 0};
}

/// Of a number with a decimal comma: whether it could be two labels, as "3,17" and not "3,07".
bool may_be_list(std::string_view number) {
  return number.find_first_not_of("0123456789,") == std::string::npos &&
         (number.find(",0") == std::string::npos || number.ends_with(",0"));
}

}  // namespace

std::vector<const Line*> Dialect::rows(const Line* below) const {
  std::vector<const Line*> found;
  for (const Line& line : lines) {
    if ((below == nullptr || &line > below) && line.kinds.size() == width) found.push_back(&line);
  }
  return found;
}

char Dialect::decimal_mark(const Line* below) const {
  const std::vector<const Line*> body = rows(below);
  bool has_point = false;
  bool has_comma = false;
  for (std::size_t column = 0; column < width; ++column) {
    const auto is_word = [&](const Line* row) { return row->kinds[column] == 'w'; };
    if (2 * std::ranges::count_if(body, is_word) > std::ssize(body)) continue;
    // Lists are of several lengths, and are seldom put between semicolons.
    const bool allows_lists =
        delimiter == ',' || (delimiter != ';' && std::ranges::any_of(body, [&](const Line* row) {
                               return parse_cell(row->cells[column], '.').kind == CellKind::whole;
                             }));
    for (const Line* row : body) {
      const std::string& cell = row->cells[column];
      const bool by_point = parse_cell(cell, '.').has_value();
      const bool by_comma = parse_cell(cell, ',').has_value();
      has_point = has_point || (by_point && !by_comma);
      has_comma = has_comma || (by_comma && !by_point && !(allows_lists && may_be_list(cell)));
    }
  }
  return has_point == has_comma ? '\0' : has_point ? '.' : ',';
}

Dialect find_dialect(const TextFile& text, const OpenOptions& options) {
  Dialect dialect{options.delimiter};
  const Position start = skip_preamble(text, options.header_line.value_or(0), dialect.delimiter);
  if (dialect.delimiter == 0) {
    dialect.delimiter = options.decimal_mark == ',' ? ';' : ',';
    std::pair<std::size_t, std::ptrdiff_t> best;
    // The comma comes late, so that it loses a tie: it is also a decimal mark.
    for (const char delimiter : {'\t', ';', '|', ',', ' '}) {
      if (delimiter == ' ' && best.second > 0) break;
      const auto points = score(text, start, delimiter, options.decimal_mark);
      if (points > best) dialect.delimiter = delimiter;
      best = std::max(best, points);
    }
  }
  read_top(text, start, dialect);
  return dialect;
}

}  // namespace baton::detail::csv
