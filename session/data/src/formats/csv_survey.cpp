#include "formats/csv_survey.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.hpp"

namespace baton::detail::csv {
namespace {

constexpr auto kSummaryLabels = std::to_array<std::string_view>(
    {"total", "totals", "grand total", "subtotal", "sum", "mean", "average", "summe", "gesamt",
     "totaal", "totale", "Итого", "合計", "合计"});

bool is_summary_label(std::string_view cell) {
  if (cell.ends_with(':')) cell.remove_suffix(1);
  return cell.size() < 16 && std::ranges::count(kSummaryLabels, lower_case(cell)) > 0;
}

bool is_empty(std::string_view cell) { return cell.empty(); }

/// Spreadsheets end with totals and notes, which have the width of a row. The last row is refused
/// if it looks like one of these, unless the rows above it do too.
class FooterCheck {
 public:
  void add(const Record& record, const Cells& cells) {
    last_.assign(record.text);
    line_ = record.start.line;
    const auto first = std::ranges::find_if_not(cells, is_empty);
    is_unlabelled_.set(first != cells.begin());
    is_labelled_.set(first != cells.end() && is_summary_label(*first));
    is_note_.set(cells.size() > 1 && std::all_of(cells.begin() + 1, cells.end(), is_empty) &&
                 parse_with_any_mark(cells.front()).kind == CellKind::word);
  }

  void finish(const TextFile& text, const Layout& layout, const Survey& survey) const {
    if (survey.index.rows() < 2) return;
    if (is_note_.only_last()) {
      text.fail_at(line_, fmt::format("looks like a note below the table: {}. Delete it, or if it "
                                      "is a sample, write NA in its empty cells.",
                                      excerpt(last_)));
    }
    if (is_labelled_.only_last() || (is_unlabelled_.only_last() && holds_sums(layout, survey))) {
      text.fail_at(line_, fmt::format("looks like a row of totals: {}. Delete it, or if it is a "
                                      "sample, move it up.",
                                      excerpt(last_)));
    }
  }

 private:
  struct Trait {
    bool of_last = false;
    bool of_earlier = false;

    void set(bool holds) {
      of_earlier = of_earlier || of_last;
      of_last = holds;
    }
    [[nodiscard]] bool only_last() const { return of_last && !of_earlier; }
  };

  /// Whether each number in the last row is the sum of those above it.
  [[nodiscard]] bool holds_sums(const Layout& layout, const Survey& survey) const {
    Cells cells;
    split(last_, layout.delimiter, cells);
    bool any = false;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (!parse_with_any_mark(cells[i]).has_value()) continue;
      const auto is_sum = [&](char mark) {
        const double value = parse_cell(cells[i], mark).real;
        const double above = survey.columns[i].with(mark).sum - value;
        return std::abs(above - value) <= 1e-4 * std::abs(value);
      };
      if (!is_sum('.') && !is_sum(',')) return false;
      any = any || parse_with_any_mark(cells[i]).real != 0;
    }
    return any && survey.index.rows() > 2;
  }

  std::string last_;
  std::int64_t line_ = 0;
  Trait is_labelled_;
  Trait is_unlabelled_;
  Trait is_note_;
};

void check_width(const TextFile& text, const Layout& layout, const Record& record,
                 const Cells& cells) {
  const std::size_t named = layout.header_width > 0 ? layout.header_width : layout.width;
  const bool overflows = cells.size() == layout.width && named < layout.width &&
                         !std::ranges::all_of(std::span{cells}.subspan(named), is_empty);
  if (cells.size() == layout.width && !overflows) return;

  const std::size_t expected = overflows ? named : layout.width;
  const std::string delimiter = excerpt({&layout.delimiter, 1});
  text.fail_at(
      record.start.line,
      fmt::format("has {}{} cell{}, but {} {}: {}. {}",
                  cells.size() > kMostCells ? "at least " : "", cells.size(),
                  cells.size() == 1 ? "" : "s", overflows ? "the header has" : "other rows have",
                  expected, excerpt(record.text),
                  cells.size() > expected
                      ? fmt::format("Put quotes around a cell that holds a {}, or delete the extra "
                                    "cells.",
                                    delimiter)
                      : fmt::format("Add a {} for each missing cell, or delete the line if it is "
                                    "no sample.",
                                    delimiter)));
}

}  // namespace

void CellKinds::add(std::int64_t line, std::string_view text, const Cell& cell) {
  constexpr std::int64_t kLargestExact = std::int64_t{1} << 53U;
  if (cell.kind == CellKind::missing) {
    has_missing = true;
  } else if (cell.kind == CellKind::word) {
    words.add(line, text);
  } else if (cell.kind == CellKind::boolean) {
    booleans.add(line, text);
  } else {
    numbers.add(line, text);
    sum += cell.real;
    if (cell.kind == CellKind::real) {
      has_real = true;
    } else if (cell.kind == CellKind::huge) {
      huge_wholes.add(line, text);
    } else if (cell.whole > kLargestExact || cell.whole < -kLargestExact) {
      long_wholes.add(line, text);
    }
  }
}

void ColumnSurvey::add(std::int64_t line, std::string_view text) {
  if (!text.empty()) filled.add(line, text);
  const Cell point = parse_cell(text, '.');
  const bool has_mark = std::ranges::any_of(text, [](char c) { return c == '.' || c == ','; });
  const Cell comma = has_mark ? parse_cell(text, ',') : point;
  with_point.add(line, text, point);
  with_comma.add(line, text, comma);
  if (!has_mark || (!point.has_value() && !comma.has_value())) return;
  (!comma.has_value() ? needs_point : !point.has_value() ? needs_comma : ambiguous).add(line, text);
}

Survey survey_rows(const TextFile& text, const Layout& layout) {
  Survey survey{RowIndex{text.size()}, std::vector<ColumnSurvey>(layout.width)};
  FooterCheck footer;
  RecordReader reader{text, layout.delimiter, layout.body};
  Cells cells;
  while (const std::optional<Record> record = reader.next()) {
    if (!layout.is_row(record->text)) continue;
    split(record->text, layout.delimiter, cells);
    check_width(text, layout, *record, cells);
    for (std::size_t i = 0; i < cells.size(); ++i) {
      survey.columns[i].add(record->start.line, cells[i]);
    }
    footer.add(*record, cells);
    survey.index.add(record->start.offset);
  }
  footer.finish(text, layout, survey);
  return survey;
}

}  // namespace baton::detail::csv
