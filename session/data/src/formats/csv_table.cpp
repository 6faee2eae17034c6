#include "formats/csv_table.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/checksum.hpp"
#include "row_order.hpp"

namespace baton::detail::csv {
namespace {

/// The end of the neighbouring blocks that the first of these rows need, which one read covers.
std::int64_t end_of_run(const RowIndex& index, std::span<const RequestedRow> sorted) {
  std::int64_t end = index.block_of(sorted.front().row).end;
  for (const RequestedRow& requested : sorted) {
    const RowIndex::Block block = index.block_of(requested.row);
    if (block.begin > end) break;
    end = block.end;
  }
  return end;
}

/// The row that comes after `count` others.
std::string_view skip_rows(const IndexedText& file, RecordReader& reader, std::int64_t count) {
  try {
    while (const std::optional<Record> record = reader.next()) {
      if (file.layout.is_row(record->text) && count-- == 0) return record->text;
    }
  } catch (const IoError&) {
    throw;
  } catch (const Error&) {
    // These records were sound when the file was opened.
  }
  file.text.fail_changed();
}

}  // namespace

TextTable::TextTable(std::shared_ptr<const IndexedText> file, Schema schema)
    : ArrayTable(file->index.rows(), schema.columns),
      file_(std::move(file)),
      schema_(std::move(schema)),
      batches_(cache()) {}

LruCache<const TextTable::ParsedRows>& TextTable::cache() {
  // Never destroyed, since a table may last until the process ends.
  static auto* const batches = new LruCache<const ParsedRows>{std::int64_t{64} << 20U};
  return *batches;
}

void TextTable::fill(std::size_t column, Rows rows, std::span<std::byte> into) const {
  constexpr std::size_t kEntryBytes = 320;
  const std::size_t cost = kEntryBytes + ((1 + columns().size()) * rows.size_bytes());
  auto parsed = batches_.get(static_cast<std::int64_t>(checksum(std::as_bytes(rows))),
                             static_cast<std::int64_t>(cost), [&] { return parse(rows); });
  if (!std::ranges::equal(parsed->rows, rows)) parsed = parse(rows);

  const auto values = std::span{parsed->values}.subspan(column * rows.size(), rows.size());
  if (columns()[column].type == ElementType::boolean) {
    std::ranges::transform(values, into.begin(),
                           [](std::int64_t value) { return static_cast<std::byte>(value); });
  } else {
    std::memcpy(into.data(), values.data(), values.size_bytes());
  }
}

std::string TextTable::why_absent(std::string_view column) const {
  const auto found = schema_.absent.find(column);
  return found == schema_.absent.end() ? "" : found->second;
}

std::shared_ptr<const TextTable::ParsedRows> TextTable::parse(Rows rows) const {
  const auto& [text, layout, index] = *file_;
  const std::vector<RequestedRow> sorted = in_row_order(rows);
  ParsedRows parsed{{rows.begin(), rows.end()},
                    std::vector<std::int64_t>(rows.size() * columns().size())};
  RecordReader reader{text, layout.delimiter, layout.body};
  Cells cells;
  std::int64_t next_row = 0;
  std::int64_t end = -1;  // Of what the reader may read.
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    const auto [row, slot] = sorted[i];
    if (const RowIndex::Block block = index.block_of(row); block.end > end) {
      end = end_of_run(index, std::span{sorted}.subspan(i));
      reader.seek({block.begin}, end);
      next_row = block.first_row;
    }
    // A row that is asked for twice still has its cells.
    if (row >= next_row) split(skip_rows(*file_, reader, row - next_row), layout.delimiter, cells);
    next_row = row + 1;
    if (cells.size() != layout.width) text.fail_changed();
    for (std::size_t column = 0; column < columns().size(); ++column) {
      parsed.values[(column * rows.size()) + slot] = value_of(cells, column);
    }
  }
  return std::make_shared<const ParsedRows>(std::move(parsed));
}

std::int64_t TextTable::value_of(const Cells& cells, std::size_t column) const {
  const Cell cell = parse_cell(cells[schema_.cells[column]], schema_.decimal_mark);
  const ElementType type = columns()[column].type;
  if (type == ElementType::float64) {
    if (cell.kind == CellKind::word) file_->text.fail_changed();
    return std::bit_cast<std::int64_t>(cell.real);
  }
  if (cell.kind != (type == ElementType::int64 ? CellKind::whole : CellKind::boolean)) {
    file_->text.fail_changed();
  }
  return cell.whole;
}

}  // namespace baton::detail::csv
