#include "formats/csv_index.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <utility>

#include "core/text.hpp"
#include "data/values.hpp"
#include "formats/csv_cell.hpp"

namespace baton::detail::csv {
namespace {

constexpr auto kSummaryLabels = std::to_array<std::string_view>(
    {"total", "totals", "grand total", "subtotal", "sum", "mean", "average", "summe", "gesamt",
     "totaal", "totale", "Итого", "合計", "合计"});

/// Spreadsheets end with totals and notes, which have the width of a row. The last row is refused
/// if it looks like one of these, unless a row above it does too.
class FooterCheck {
 public:
  void add(const Record& record) {
    kind_ = kind_of(record.cells);
    if (++counts_.at(kind_) == 1) last_ = {record.start.line, excerpt(record.text)};
  }

  void finish(const TextFile& text, const std::vector<ColumnSurvey>& columns) const {
    const bool has_sum =
        counts_[sample] > 1 && std::ranges::any_of(columns, &ColumnSurvey::ends_with_sum);
    if (kind_ == sample || counts_.at(kind_) > 1 || counts_[sample] == 0) return;
    if (kind_ == unlabelled && !has_sum) return;
    text.fail_at(last_.first, fmt::format("looks like totals or a note: {}. Delete it, or set "
                                          ".header_line if every row is a sample.",
                                          last_.second));
  }

 private:
  enum Kind : std::uint8_t { sample, note, labelled, unlabelled };

  static Kind kind_of(const Cells& cells) {
    const auto first = std::ranges::find_if_not(cells, &std::string_view::empty, bare);
    if (first == cells.end() || cells.size() == 1) return sample;
    std::string_view label = bare(*first);
    if (label.ends_with(':')) label.remove_suffix(1);
    if (label.size() < 16 && std::ranges::count(kSummaryLabels, lower_case(label)) > 0)
      return labelled;
    if (first != cells.begin()) return unlabelled;
    const bool is_alone = are_empty({first + 1, cells.end()});
    return is_alone && parse_with_any_mark(label).kind == CellKind::word ? note : sample;
  }

  std::array<std::int64_t, 4> counts_{};
  Kind kind_ = sample;
  std::pair<std::int64_t, std::string> last_;  ///< The last row that was the first of its kind.
};

/// Two stray quotes make one row of the lines between them. That cannot be told from a cell of
/// several lines if the file is a full table without quoting too.
class StrayQuoteCheck {
 public:
  void add(const Record& record, char delimiter) {
    const Cells& cells = record.cells;
    if (needs_quotes_ || record.text.find('"') == std::string::npos) return;
    for (std::string_view rest = record.text; !rest.empty() && !needs_quotes_;) {
      const std::size_t length = split(rest, delimiter, Quotes::are_text, unquoted_);
      rest.remove_prefix(std::min(length + 1, rest.size()));
      if (length == record.text.size()) {
        needs_quotes_ = unquoted_.size() != cells.size();
      } else if (length > 0) {
        needs_quotes_ = cells.size() == 1 || !std::ranges::equal(unquoted_, cells, may_stand_for);
        if (line_ == 0) line_ = record.start.line;
      }
    }
  }

  void finish(const TextFile& text, char delimiter) const {
    if (needs_quotes_ || line_ == 0) return;
    text.fail_at(
        line_,
        fmt::format(
            "opens a quote that joins lines, though each is a full row without it. If the quote is "
            "text, double it and put its cell in quotes. If the lines are one cell, {}.",
            delimiter == '\t' ? "save the file with commas" : "set .delimiter"));
  }

 private:
  static bool may_stand_for(std::string_view cell, std::string_view other) {
    return !parse_with_any_mark(bare(other)).has_value() ||
           parse_with_any_mark(bare(cell)).kind != CellKind::word;
  }

  Cells unquoted_;
  bool needs_quotes_ = false;
  std::int64_t line_ = 0;
};

void check_width(const TextFile& text, const Layout& layout, const Record& record) {
  const std::span cells{record.cells};
  const std::size_t named = layout.names.empty() ? layout.format.width : layout.names.size();
  const bool fits = cells.size() == layout.format.width;
  if (fits && are_empty(cells.subspan(named))) return;
  text.fail_at(
      record.start.line,
      fmt::format("has {} cell{}, but {} {}: {}. Add any missing cell, put quotes around "
                  "one that holds a {}, or delete the line if it is no sample.",
                  cells.size() > kMostCells ? "more than 65536" : std::to_string(cells.size()),
                  cells.size() == 1 ? "" : "s", fits ? "the header has" : "other rows have",
                  fits ? named : layout.format.width, excerpt(record.text),
                  excerpt({&layout.format.delimiter, 1})));
}

/// The stride doubles whenever the offsets would take more than 16 MiB, or more than a 32nd of a
/// file that is not tiny.
void note_row(Index& index, std::int64_t row, std::int64_t offset, std::int64_t file_size) {
  if (row % index.stride != 0) return;
  const auto half = static_cast<std::size_t>(std::clamp<std::int64_t>(file_size / 512, 2, 1 << 20));
  if (index.offsets.size() == 2 * half) {
    for (std::size_t i = 0; i < half; ++i) index.offsets[i] = index.offsets[2 * i];
    index.offsets.resize(half);
    index.stride *= 2;
  }
  index.offsets.push_back(offset);
}

/// Those that the options list, or all but the empty ones and an index that have no name.
std::vector<Field> pick_fields(const TextFile& text, const Layout& layout,
                               const std::vector<ColumnSurvey>& columns,
                               const OpenOptions& options) {
  std::vector<Field> all;
  std::vector<std::string> names;
  std::map<std::string, std::size_t> places;
  for (std::size_t cell = 0; cell < columns.size(); ++cell) {
    std::string name = cell < layout.names.size() ? layout.names[cell] : "";
    const bool is_index = cell == 0 && layout.names.size() > 1 && options.columns.empty();
    if (name.empty() && (is_index || (columns[cell].is_empty() && columns.size() > 1))) continue;
    if (name.empty()) name = fmt::format("column_{}", cell + 1);
    while (!places.emplace(name, all.size()).second) name += fmt::format("_{}", cell + 1);
    all.push_back({names.emplace_back(name), cell});
  }
  if (all.empty()) text.fail("has no column but an unnamed first one. Give it a name.");
  if (all.size() == 1 && layout.names.empty()) places = {{all[0].name = names[0] = kOnlyColumn, 0}};
  if (options.columns.empty()) return all;

  std::vector<Field> picked;
  for (const std::string& name : options.columns) {
    if (!places.contains(name)) {
      text.fail(fmt::format("has no column {}. It has {}.", quote(name), quote_list(names)));
    }
    // The name is taken from `all`, so that a column that is listed twice comes once.
    Field& field = all[places.at(name)];
    if (!field.name.empty()) picked.push_back(std::exchange(field, {}));
  }
  return picked;
}

}  // namespace

Index make_index(const TextFile& text, const OpenOptions& options) {
  const Layout layout = find_layout(text, options);
  const RowFormat& format = layout.format;
  Index index{format};
  std::vector<ColumnSurvey> columns(format.width);
  FooterCheck footer;
  StrayQuoteCheck quotes;
  RecordReader reader{text, format.delimiter, layout.start, text.size()};
  if (layout.has_header) reader.next();
  std::int64_t rows = 0;
  while (const Record* record = reader.next()) {
    if (!format.is_row(*record)) continue;
    note_row(index, rows++, record->start.offset, text.size());
    // Empty rows count once a sample follows, since spreadsheets leave them below a table.
    if (format.width > 1 && are_empty(record->cells)) continue;
    check_width(text, layout, *record);
    for (std::size_t i = 0; i < format.width; ++i) {
      if (rows > index.rows + 1) columns[i].add(0, "", '.', format.delimiter);
      columns[i].add(record->start.line, bare(record->cells[i]), format.decimal_mark,
                     format.delimiter);
    }
    footer.add(*record);
    quotes.add(*record, format.delimiter);
    index.rows = rows;
  }
  index.offsets.push_back(text.size());
  if (index.rows == 0) text.fail("has no rows. Check what wrote it.");
  // Tab-separated text is often written with no quoting, so naming that delimiter settles nothing.
  if (options.delimiter == 0 || options.delimiter == '\t') quotes.finish(text, format.delimiter);
  if (!options.header_line) footer.finish(text, columns);

  index.fields = pick_fields(text, layout, columns, options);
  for (Field& field : index.fields)
    columns[field.cell].describe(text, options.decimal_mark != 0, field);
  if (format.decimal_mark == 0) index.format.decimal_mark = '.';
  return index;
}

}  // namespace baton::detail::csv
