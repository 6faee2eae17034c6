#include "formats/csv_layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>

#include "core/encoding.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "formats/csv_cell.hpp"
#include "formats/csv_dialect.hpp"

namespace baton::detail::csv {
namespace {

constexpr std::string_view kNoRows = "has no rows of numbers. Check what wrote it.";

/// As a cell's text is meant: in UTF-8, with doubled quotes made single.
std::string name_in(std::string_view cell, const std::string& encoding) {
  std::string name;
  for (std::size_t i = 0; i < cell.size(); ++i) {
    name += cell[i];
    if (cell.substr(i).starts_with("\"\"")) ++i;
  }
  return to_utf8(name, encoding);
}

/// The header's cells. NumPy writes a header as a comment.
Cells header_cells(const Line& line, char delimiter) {
  Cells cells;
  split(std::string_view{line.text}.substr(line.text.starts_with("# ") ? 2 : 0), delimiter, cells);
  return cells;
}

/// Tells the header from titles and rows, by what the columns hold further down.
class HeaderFinder {
 public:
  HeaderFinder(const TextFile& text, const Dialect& dialect)
      : text_(text), dialect_(dialect), usual_(dialect.width, ' ') {
    std::vector<const Line*> rows;
    for (const Line& line : dialect.lines) {
      if (line.kinds.size() == dialect.width && line.has_value()) rows.push_back(&line);
    }
    if (rows.empty()) {
      text.fail(
          fmt::format("has no rows of numbers at its top, which is {}. If it is a table, set "
                      ".delimiter and .header_line.",
                      excerpt(dialect.lines.front().text)));
    }
    for (std::size_t column = 0; column < dialect.width; ++column) {
      std::array<int, 2> counts{};  // Of words and values.
      for (const Line* row : std::span{rows}.subspan(rows.size() / 2)) {
        if (row->kinds[column] != ' ') ++counts.at(row->kinds[column] == 'w' ? 0 : 1);
      }
      if (counts[0] + counts[1] > 0) usual_[column] = counts[1] >= counts[0] ? 'v' : 'w';
    }
  }

  /// Null if there is none.
  [[nodiscard]] const Line* find() const {
    const Line* header = nullptr;
    const Line* title = nullptr;
    const Line* comment = nullptr;
    const Line* first_row = nullptr;
    for (const Line& line : dialect_.lines) {
      if (is_comment(line)) {
        if (first_row == nullptr) comment = &line;
      } else if (is_row(line)) {
        if (first_row == nullptr) first_row = &line;
        // One with gaps may yet be a note above the header, such as "Version,2,,".
        if (header != nullptr || is_full(line)) break;
      } else if (is_header(line, first_row)) {
        if (header != nullptr && line.has_value()) break;
        if (header == nullptr || follows_gap(line)) header = &line;
        first_row = nullptr;
      } else if (first_row == nullptr) {
        title = &line;
      }
    }
    return choose(header, title, comment, first_row);
  }

  /// It may be a first sample with a stray word in it.
  void warn_if_mostly_numbers(const Line& header) const {
    if (current_place().rank != 0 ||
        std::ranges::count(header.kinds, 'v') <= std::ranges::count(header.kinds, 'w'))
      return;
    if (!has_word_for_value(header)) return;
    log(LogLevel::warning,
        "line {} of {} is taken for the header, though it is mostly numbers: {}. Set .header_line "
        "to it if that is right, or to 0 if it is a sample.",
        header.start.line, text_.name(), excerpt(header.text));
  }

  /// A line of units, or a second header, would otherwise pass for a row of stray words.
  void check_below(const Line& header) const {
    if (&header == &dialect_.lines.back()) return;
    const Line& line = *(&header + 1);
    if (line.has_value() || line.text == header.text || line.text.starts_with('#')) return;
    if (!has_word_for_value(line)) return;
    text_.fail_at(line.start.line,
                  fmt::format("has words and no number, like a second header below line {}: {}. "
                              "Correct or delete it, or set .header_line to the last line above "
                              "the numbers.",
                              header.start.line, excerpt(line.text)));
  }

 private:
  [[nodiscard]] bool is_comment(const Line& line) const {
    return line.text.starts_with('#') && !is_row(line);
  }

  /// Below a `first_row`, only a line with no numbers can still be the header.
  [[nodiscard]] bool is_header(const Line& line, const Line* first_row) const {
    return is_header(line) && (first_row == nullptr || !line.has_value());
  }

  [[nodiscard]] const Line* choose(const Line* header, const Line* title, const Line* comment,
                                   const Line* first_row) const {
    if (header != nullptr) return header;
    if (first_row == nullptr) return &dialect_.lines.front();
    if (title != nullptr) return unusual_header(*title, *first_row);
    if (comment != nullptr && header_cells(*comment, dialect_.delimiter).size() == usual_.size()) {
      return comment;
    }
    return numbered_header(*first_row);
  }

  [[nodiscard]] bool has_word_for_value(const Line& line) const {
    for (std::size_t i = 0; i < std::min(line.kinds.size(), usual_.size()); ++i) {
      if (line.kinds[i] == 'w' && usual_[i] == 'v') return true;
    }
    return false;
  }

  /// Whether it has something over each column in use. pandas leaves the first one unnamed.
  [[nodiscard]] bool is_full(const Line& line) const {
    for (std::size_t i = 1; i < usual_.size(); ++i) {
      if (usual_[i] != ' ' && (i >= line.kinds.size() || line.kinds[i] == ' ')) return false;
    }
    return true;
  }

  [[nodiscard]] bool is_row(const Line& line) const {
    return line.kinds.size() == usual_.size() && !has_word_for_value(line) &&
           (line.has_value() || line.kinds.find('w') == std::string::npos);
  }

  [[nodiscard]] bool is_header(const Line& line) const {
    return is_full(line) && has_word_for_value(line) &&
           line.kinds.find_last_not_of(' ') < usual_.size();
  }

  [[nodiscard]] static bool follows_gap(const Line& line) {
    return line.start.line > (&line - 1)->start.line + 1;
  }

  /// The last line above the rows, though it does not name each of their columns.
  [[nodiscard]] const Line* unusual_header(const Line& line, const Line& row) const {
    const auto names = std::ranges::count(line.kinds, 'w');
    if (line.kinds.size() == usual_.size() && names > 1) return &line;
    text_.fail_at(
        line.start.line,
        fmt::format(
            "is {}, which does not fit the {} cells of line {}, {}. If it is the header, "
            "give each column a name{}. If it is a title, delete it or start it with \"# \".",
            excerpt(line.text), usual_.size(), row.start.line, excerpt(row.text),
            dialect_.delimiter == ','
                ? ", or set .decimal_mark to ',' if those commas are decimal marks"
                : ", or set .delimiter"));
  }

  /// Numbers can be names too: pandas counts columns from 0, and people head them with years.
  [[nodiscard]] const Line* numbered_header(const Line& line) const {
    Cells cells;
    split(line.text, dialect_.delimiter, cells);
    const std::size_t first = line.kinds.find('v');
    if (first == std::string::npos) return nullptr;
    const std::int64_t start = parse_cell(cells[first], '.').whole;
    if (start != 0 && (start < 1900 || start > 2100)) return nullptr;
    for (std::size_t i = first; i < cells.size(); ++i) {
      if (cells[i] != std::to_string(start + static_cast<std::int64_t>(i - first))) return nullptr;
    }
    if (first == 1 && cells[0].empty() && start == 0) return &line;
    if (cells.size() - first < 2) return nullptr;
    text_.fail_at(line.start.line,
                  fmt::format("could be a header or a row: {}. Set .header_line to {} if it names "
                              "the columns, or to 0 if it is a row.",
                              excerpt(line.text), line.start.line));
  }

  const TextFile& text_;
  const Dialect& dialect_;
  /// What each column mostly holds, in the letters of Line::kinds.
  std::string usual_;
};

void take_header(const TextFile& text, const Dialect& dialect, const Line& header, Layout& layout) {
  if (&header == &dialect.lines.back()) text.fail(kNoRows);
  const Cells cells = header_cells(header, dialect.delimiter);
  const std::string encoding = detect_encoding(header.text);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (i < layout.width) {
      layout.names[i] = name_in(cells[i], encoding);
    } else if (!cells[i].empty()) {
      text.fail_at(header.start.line,
                   fmt::format("names {} in cell {}, but the rows below have only {}. Make the "
                               "header fit them, or correct .header_line or .delimiter.",
                               excerpt(cells[i]), i + 1, layout.width));
    }
  }
  layout.header_width = cells.size();
  if (header.kinds.find('w') != std::string::npos) layout.header = header.text;
  layout.body = (&header + 1)->start;
}

}  // namespace

bool Layout::is_row(std::string_view record) const {
  // With one column, writers put "" for a missing value, to tell it from an empty line.
  if (is_blank(record, delimiter)) return width == 1 && trim(record) == "\"\"";
  if (record.starts_with(kByteOrderMark)) record.remove_prefix(kByteOrderMark.size());
  if (record == header) return false;
  if (!record.starts_with('#')) return true;
  // "#N/A" and "#ff0000" are cells, so a record of the right width needs to be plainly a comment.
  Cells cells;
  split(record, delimiter, cells);
  const bool is_one_remark =
      record.starts_with("# ") &&
      (delimiter == ' ' ||
       std::all_of(cells.begin() + 1, cells.end(), [](std::string_view c) { return c.empty(); }));
  return !is_one_remark && (record.starts_with("#N/A") || cells.size() == width);
}

Layout find_layout(const TextFile& text, const OpenOptions& options) {
  const Dialect dialect = find_dialect(text, options);
  if (dialect.lines.empty()) text.fail(kNoRows);
  if (dialect.width > kMostCells) {
    text.fail(fmt::format("has more than {} columns, which is the limit. Store it as HDF5 or .npy.",
                          kMostCells));
  }
  const Line& top = dialect.lines.front();
  Layout layout{dialect.delimiter, dialect.width, std::vector<std::string>(dialect.width), 0, {},
                top.start};
  const Line* header = nullptr;
  if (!options.header_line) {
    const HeaderFinder finder{text, dialect};
    header = finder.find();
    if (header != nullptr) {
      finder.check_below(*header);
      finder.warn_if_mostly_numbers(*header);
    }
  } else if (*options.header_line > 0) {
    if (top.start.line != *options.header_line) {
      text.fail_at(*options.header_line, "is empty, so it is no header. Correct .header_line.");
    }
    header = &top;
  }
  if (header != nullptr) take_header(text, dialect, *header, layout);
  return layout;
}

}  // namespace baton::detail::csv
