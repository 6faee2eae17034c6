#include "formats/csv_layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "core/encoding.hpp"
#include "formats/csv_cell.hpp"
#include "formats/csv_dialect.hpp"

namespace baton::detail::csv {
namespace {

/// NumPy writes a header as a comment.
std::vector<std::string> names_in(const Line& line, char delimiter) {
  Cells cells;
  split(std::string_view{line.text}.substr(line.text.starts_with("# ") ? 2 : 0), delimiter,
        Quotes::enclose, cells);
  std::vector<std::string> names;
  for (const std::string_view cell : cells) names.emplace_back(trim(text_of(cell)));
  return names;
}

/// Whether `top` could be of the same column as `cell`, unlike a year over prices.
bool is_like(const Cell& top, const Cell& cell) {
  const auto is_year = [](const Cell& number) {
    return number.whole >= 1800 && number.whole <= 2100;
  };
  return cell.has_value() && (top.kind != CellKind::whole || cell.kind != CellKind::real) &&
         (!is_year(top) || is_year(cell)) && std::abs(top.real) <= 10 * (std::abs(cell.real) + 1);
}

/// Tells the header from titles and rows, by what the columns hold further down.
class HeaderFinder {
 public:
  HeaderFinder(const TextFile& text, const Dialect& dialect)
      : text_(text), dialect_(dialect), usual_(dialect.width, ' ') {
    const std::vector<const Line*> rows = dialect.rows();
    for (std::size_t column = 0; column < usual_.size(); ++column) {
      int lead = 0;  // Of values over words.
      for (const Line* row : std::span{rows}.subspan(rows.size() / 2)) {
        if (row->kinds[column] == ' ') continue;
        lead += row->kinds[column] == 'w' ? -1 : 1;
        usual_[column] = lead >= 0 ? 'v' : 'w';
      }
    }
  }

  /// What each column mostly holds, in the letters of Line::kinds.
  [[nodiscard]] const std::string& usual() const { return usual_; }

  /// Null if there is none.
  [[nodiscard]] const Line* find() const {
    if (usual_.find('v') == std::string::npos) return header_of_text();
    const Line* above = nullptr;  // The last title or comment above the first row.
    const Line* row = nullptr;
    for (const Line& line : dialect_.lines) {
      const bool is_comment = line.text.starts_with("# ");
      if (is_row(line)) {
        if (row == nullptr) row = &line;
        // One with gaps may yet be a note above the header, such as "Version,2,,".
        if (is_full(line)) break;
      } else if (!is_comment && is_header(line) && (row == nullptr || !line.has('v'))) {
        return checked(line);
      } else if (row == nullptr && (above == nullptr || !is_comment)) {
        above = &line;
      }
    }
    if (row == nullptr) refuse(dialect_.lines.front());
    return header_without_full_names(above, *row);
  }

 private:
  /// `above` is the last title or comment above the first row, or null.
  [[nodiscard]] const Line* header_without_full_names(const Line* above, const Line& row) const {
    if (above != nullptr && !above->text.starts_with("# ")) {
      return above->kinds.size() == usual_.size() ? checked(*above) : above;
    }
    if (above != nullptr && names_in(*above, dialect_.delimiter).size() == usual_.size())
      return above;
    if (!has_numbers_for_names(row)) return nullptr;
    if (row.kinds.front() != ' ') refuse(row);
    return &row;
  }

  [[nodiscard]] int words_over_numbers(const Line& line) const {
    int count = 0;
    for (std::size_t i = 0; i < std::min(line.kinds.size(), usual_.size()); ++i) {
      if (line.kinds[i] == 'w' && usual_[i] == 'v') ++count;
    }
    return count;
  }

  /// Whether it has something over each column in use. pandas leaves the first one unnamed.
  [[nodiscard]] bool is_full(const Line& line) const {
    for (std::size_t i = 1; i < usual_.size(); ++i) {
      if (usual_[i] != ' ' && (i >= line.kinds.size() || line.kinds[i] == ' ')) return false;
    }
    return true;
  }

  [[nodiscard]] bool is_row(const Line& line) const {
    return line.kinds.size() == usual_.size() && words_over_numbers(line) == 0 &&
           (line.has('v') || !line.has('w') || is_full(line));
  }

  [[nodiscard]] bool is_header(const Line& line) const {
    return is_full(line) && words_over_numbers(line) > 0 &&
           line.kinds.find_last_not_of(' ') < usual_.size();
  }

  /// Refuses what may be a sample with a stray word, or has units or a second header below it.
  [[nodiscard]] const Line* checked(const Line& header) const {
    if (words_over_numbers(header) <= std::ranges::count(header.kinds, 'v') &&
        !has_numbers_for_names(header))
      refuse(header);
    if (&header == &dialect_.lines.back()) return &header;
    const Line& next = *(&header + 1);
    if (!next.has('v') && words_over_numbers(next) > 0 && next.text != header.text &&
        !next.text.starts_with('#')) {
      text_.fail_at(next.start.line,
                    fmt::format("has words and no number, like a second header: {}. Delete it, or "
                                "set .header_line to the last line above the samples.",
                                excerpt(next.text)));
    }
    return &header;
  }

  /// Whether its numbers count the columns from 0, or are distinct and unlike all below them.
  [[nodiscard]] bool has_numbers_for_names(const Line& line) const {
    const std::vector<const Line*> rows = dialect_.rows(&line);
    std::set<std::string> seen;
    bool counts = true;
    bool differs = !rows.empty();
    for (std::size_t i = 0; i < line.kinds.size(); ++i) {
      if (line.kinds[i] != 'v') continue;
      counts = counts && line.cells[i] == std::to_string(seen.size());
      differs =
          differs && std::ranges::none_of(rows, [&](const Line* row) {
            return is_like(parse_with_any_mark(line.cells[i]), parse_with_any_mark(row->cells[i]));
          });
      if (!seen.insert(line.cells[i]).second) return false;
    }
    return is_full(line) && !seen.empty() && (differs || (counts && seen.size() > 1));
  }

  /// With no numbers to go by, a header is a line of names that come up nowhere below, one of
  /// which is a plain word over cells that all have spaces or digits.
  [[nodiscard]] const Line* header_of_text() const {
    const Line& top = *dialect_.rows().front();
    const std::vector<const Line*> rows = dialect_.rows(&top);
    bool stands_out = false;
    for (std::size_t i = 0; i < usual_.size(); ++i) {
      const auto repeats = [&](const Line* row) { return row->cells[i] == top.cells[i]; };
      const auto has_word = [&](const Line* row) {
        return row->kinds[i] == 'w' &&
               row->cells[i].find_first_of(" 0123456789") == std::string::npos;
      };
      if (top.kinds[i] != ' ' && std::ranges::any_of(rows, repeats)) refuse(top);
      stands_out = stands_out ||
                   (usual_[i] == 'w' && has_word(&top) && std::ranges::none_of(rows, has_word));
    }
    if (!stands_out || usual_.size() == 1 || &top != &dialect_.lines.front()) refuse(top);
    return &top;
  }

  [[noreturn]] void refuse(const Line& line) const {
    text_.fail_at(
        line.start.line,
        fmt::format("could be a header or a row: {}. Set .header_line to the line that names the "
                    "columns, or to 0 if none does.{}",
                    excerpt(line.text),
                    usual_.size() == 1 ? " If it has several cells, set .delimiter." : ""));
  }

  const TextFile& text_;
  const Dialect& dialect_;
  std::string usual_;
};

/// Whether the first cells count the rows, or are words or in quotes, as pandas and R write them.
bool has_row_names(const std::vector<const Line*>& rows) {
  int count = !rows.empty() && rows.front()->cells[0] == "1" ? 1 : 0;
  return std::ranges::all_of(rows, [&](const Line* row) {
    return row->cells[0] == std::to_string(count++) || row->kinds[0] == 'w' || row->text[0] == '"';
  });
}

/// One for each of the `used` cells, or none if `header` is a line to skip.
std::vector<std::string> fitted_names(const TextFile& text, const Dialect& dialect,
                                      std::size_t used, const Line& header,
                                      const OpenOptions& options) {
  std::vector<std::string> names = names_in(header, dialect.delimiter);
  while (names.size() > dialect.width && names.back().empty()) names.pop_back();
  const auto named = std::ssize(names) - std::ranges::count(names, "");
  // A spreadsheet pads a title with delimiters.
  const bool is_title = named == 1 && used > 1 && !names[0].empty() && !options.header_line;
  if (names.size() >= used && names.size() <= dialect.width && !is_title) return names;

  std::string advice = R"(If it is a title, start it with "# ". If it is the header, give each )"
                       "column a name, or set .delimiter or .decimal_mark.";
  if (parse_cell(header.cells[0], '.').whole > 0) {  // scikit-learn's count of the rows.
    if (options.header_line) return {};
    advice = fmt::format("Set .header_line to {} to skip it.", header.start.line);
  } else if (names.size() + 1 == dialect.width && (named > 1 || header.text[0] == '"')) {
    names.insert(names.begin(), "");
    if (options.header_line || has_row_names(dialect.rows(&header))) return names;
    advice = fmt::format("Name each column, or set .header_line to {} if the first is an index.",
                         header.start.line);
  }
  text.fail_at(header.start.line,
               fmt::format("is {}, which does not fit the {} cells of the rows below. {}",
                           excerpt(header.text), dialect.width, advice));
}

/// Whether it has spaces around a number, or around any cell of a header.
bool is_padded(const Line& line, const Line* header, char delimiter) {
  Cells cells;
  split(line.text, delimiter, Quotes::enclose, cells);
  return std::ranges::any_of(cells, [&](std::string_view cell) {
    return trim(cell) != cell && (&line == header || parse_with_any_mark(bare(cell)).has_value());
  });
}

}  // namespace

bool RowFormat::is_row(const Record& record) const {
  std::string_view text = record.text;
  const bool fits = record.cells.size() == width;
  // With one column, writers put "" for a missing value, to tell it from an empty line.
  if (are_empty(record.cells)) return width == 1 ? trim(text) == "\"\"" : keeps_empty_rows && fits;
  if (is_lone_text) return true;
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (std::ranges::equal(text, header)) return false;
  // "#N/A" and "#ff0000" are cells, so a record of the right width needs to be plainly a comment.
  if (is_all_text && fits) return true;
  if (is_all_text && !text.starts_with("# ")) return !text.starts_with("##");
  if (!text.starts_with("# ")) return fits || !text.starts_with('#') || text.starts_with("#N/A");
  return fits && delimiter != ' ' && !are_empty(std::span{record.cells}.subspan(1));
}

Layout find_layout(const TextFile& text, const OpenOptions& options) {
  const Dialect dialect = find_dialect(text, options);
  if (dialect.lines.empty()) text.fail("has no rows. Check what wrote it.");
  if (dialect.width > kMostCells) {
    text.fail("has more than 65536 columns, which is the limit. Store it as HDF5 or .npy.");
  }
  const HeaderFinder finder{text, dialect};
  const Line* header = options.header_line ? nullptr : finder.find();
  if (const std::int64_t line = options.header_line.value_or(0); line > 0) {
    header = &dialect.lines.front();
    if (header->start.line != line) text.fail_at(line, "is empty. Correct .header_line.");
  }

  const Line& top = header != nullptr ? *header : *dialect.rows().front();
  Layout layout{
      {.delimiter = dialect.delimiter,
       .decimal_mark =
           options.decimal_mark != 0 ? options.decimal_mark : dialect.decimal_mark(header),
       .width = dialect.width,
       .is_lone_text = finder.usual() == "w",
       .is_all_text =
           finder.usual().starts_with('w') && finder.usual().find('v') == std::string::npos,
       .keeps_empty_rows = options.header_line.has_value(),
       .is_padded = dialect.delimiter == ' ' || is_padded(top, header, dialect.delimiter) ||
                    is_padded(*dialect.rows().back(), header, dialect.delimiter)},
      dialect.lines.front().start};
  if (layout.format.is_lone_text) layout.start = {text.begin(), 1};
  if (header == nullptr) return layout;
  layout.start = header->start;
  layout.has_header = true;
  layout.names =
      fitted_names(text, dialect, finder.usual().find_last_not_of(' ') + 1, *header, options);
  if (header->has('w')) layout.format.header.assign(header->text.begin(), header->text.end());
  return layout;
}

}  // namespace baton::detail::csv
