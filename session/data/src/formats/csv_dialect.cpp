#include "formats/csv_dialect.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/text.hpp"
#include "formats/csv_cell.hpp"

namespace baton::detail::csv {
namespace {

constexpr std::size_t kFewestLines = 8;
constexpr std::size_t kMostLines = 200;
constexpr std::size_t kEnoughBytes = std::size_t{1} << 18U;

struct Preamble {
  /// Where the lines worth a look begin: at the last of the leading comments, which may be a
  /// header.
  Position end;
  char delimiter = 0;
};

/// The delimiter that a line such as `sep=;` announces, or 0.
char announced_delimiter(std::string_view line) {
  if (line.starts_with('"')) line.remove_prefix(1);
  const bool announces = line.size() > 4 && lower_case(line.substr(0, 4)) == "sep=" &&
                         line[4] != '"' && is_blank(line.substr(5), line[4]);
  return announces ? line[4] : '\0';
}

Preamble read_preamble(const TextFile& text, std::int64_t header_line) {
  Preamble preamble{{text.begin(), 1}};
  RecordReader reader{text, kWholeLines, preamble.end};
  bool has_comment = false;
  while (const std::optional<Record> record = reader.next()) {
    const std::string_view line = record->text;
    if (record->start.line == header_line) return {record->start, preamble.delimiter};
    if (const char delimiter = announced_delimiter(line)) {
      preamble.delimiter = delimiter;
      has_comment = false;
    } else if (line.starts_with("# ") || line.starts_with("##") || line == "#") {
      preamble.end = record->start;
      has_comment = true;
    } else if (header_line == 0 && !trim(line).empty()) {
      return {has_comment ? preamble.end : record->start, preamble.delimiter};
    }
  }
  if (header_line > 0) {
    text.fail(fmt::format("ends before line {}. Correct .header_line.", header_line));
  }
  text.fail("has only empty lines and comments. Check what wrote it.");
}

char kind_letter(std::string_view cell) {
  if (cell.empty()) return ' ';
  const CellKind kind = parse_with_any_mark(cell).kind;
  return kind == CellKind::word ? 'w' : kind == CellKind::missing ? 'n' : 'v';
}

std::size_t commonest_width(const std::vector<Line>& lines) {
  const bool any_value = std::ranges::any_of(lines, &Line::has_value);
  std::map<std::size_t, int> counts;
  for (const Line& line : lines) {
    if (line.has_value() || !any_value) ++counts[line.kinds.size()];
  }
  // In a tie, the header's vote counts.
  const auto votes = [&](const auto& entry) {
    const auto fits = [&](const Line& line) { return line.kinds.size() == entry.first; };
    return std::pair{entry.second, std::ranges::count_if(lines, fits)};
  };
  return counts.empty() ? 0 : std::ranges::max_element(counts, {}, votes)->first;
}

/// Adds to `dialect.lines`, which keeps those that came before an Error.
void read_lines(const TextFile& text, Position start, Dialect& dialect) {
  RecordReader reader{text, dialect.delimiter, start};
  Cells cells;
  std::size_t bytes = 0;
  while (dialect.lines.size() < (bytes < kEnoughBytes ? kMostLines : kFewestLines)) {
    const std::optional<Record> record = reader.next();
    if (!record) break;
    if (trim(record->text).empty()) continue;
    split(record->text, dialect.delimiter, cells);
    if (cells.size() > 1 && is_blank(record->text, dialect.delimiter)) continue;
    Line& line = dialect.lines.emplace_back(Line{record->start, std::string{record->text}, {}});
    for (const std::string_view cell : cells) line.kinds += kind_letter(cell);
    // The words of a comment are parted by spaces too, but they are no cells.
    if (dialect.delimiter == ' ' && line.text.starts_with("# ")) line.kinds = "w";
    bytes += line.text.size();
  }
}

Dialect try_delimiter(const TextFile& text, Position start, char delimiter) {
  Dialect dialect{delimiter, 0, {}};
  try {
    read_lines(text, start, dialect);
  } catch (const IoError&) {
    throw;
  } catch (const Error&) {
    // The quotes may be sound with another delimiter. With the chosen one, this comes up again.
  }
  dialect.width = commonest_width(dialect.lines);
  return dialect;
}

/// The lines of the usual width, and the values in them. Zeros if it does not part the cells.
std::pair<int, std::ptrdiff_t> score(const Dialect& dialect) {
  int lines = 0;
  std::ptrdiff_t values = 0;
  for (const Line& line : dialect.lines) {
    if (line.kinds.size() != dialect.width) continue;
    ++lines;
    values += std::ranges::count(line.kinds, 'v');
  }
  if (dialect.width < 2 || values == 0) return {};
  return {lines, values};
}

bool has_quoted_cells(const Dialect& dialect) {
  return std::ranges::any_of(dialect.lines, [](const Line& line) {
    return line.text.find("\",") != std::string::npos || line.text.find(",\"") != std::string::npos;
  });
}

char detect_delimiter(const TextFile& text, Position start, char decimal_mark) {
  char best = 0;
  std::pair<int, std::ptrdiff_t> best_score;
  // The comma comes late, so that it loses a tie: it is also a decimal mark.
  for (const char delimiter : {'\t', ';', '|', ',', ' '}) {
    if (delimiter == ' ' && best != 0) break;
    const Dialect dialect = try_delimiter(text, start, delimiter);
    if (delimiter == decimal_mark && !has_quoted_cells(dialect)) continue;
    if (const auto points = score(dialect); points > best_score) {
      best = delimiter;
      best_score = points;
    }
  }
  return best != 0 ? best : decimal_mark == ',' ? ';' : ',';
}

}  // namespace

Dialect find_dialect(const TextFile& text, const OpenOptions& options) {
  const Preamble preamble = read_preamble(text, options.header_line.value_or(0));
  Dialect dialect{options.delimiter != 0 ? options.delimiter : preamble.delimiter, 0, {}};
  if (dialect.delimiter == 0) {
    dialect.delimiter = detect_delimiter(text, preamble.end, options.decimal_mark);
  }
  read_lines(text, preamble.end, dialect);
  dialect.width = commonest_width(dialect.lines);
  return dialect;
}

}  // namespace baton::detail::csv
