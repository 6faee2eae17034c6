#include <fmt/core.h>

#include <bit>
#include <map>
#include <utility>

#include "core/checksum.hpp"
#include "core/text.hpp"
#include "formats/csv.hpp"
#include "formats/csv_cell.hpp"
#include "formats/csv_index.hpp"
#include "lru_cache.hpp"
#include "row_order.hpp"

namespace baton::detail {
namespace csv {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RowFormat, delimiter, decimal_mark, width, header, is_lone_text,
                                   is_all_text, keeps_empty_rows, is_padded)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Field, name, cell, type, is_mostly_numbers, why_not_real)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Index, format, fields, rows, offsets, stride)

namespace {

std::vector<Column> columns_of(const std::vector<Field>& fields) {
  std::vector<Column> columns;
  for (const Field& field : fields) {
    Column& column = columns.emplace_back(Column{field.name, ElementType::uint8, {}});
    if (field.type == Field::Type::boolean) column.type = ElementType::boolean;
    if (field.type == Field::Type::whole) column.type = ElementType::int64;
    if (field.type == Field::Type::real) column.type = ElementType::float64;
    if (field.type != Field::Type::text) continue;
    column.kind = Column::Kind::text;
    if (field.is_mostly_numbers) column.why_not_numbers = field.why_not_real;
  }
  return columns;
}

/// A batch is asked for column by column, but text can only be read row by row. So the first
/// request parses all columns, and leaves them for the others in a cache that all files share.
class TextTable final : public Table {
 public:
  TextTable(TextFile text, Index index)
      : Table(index.rows, columns_of(index.fields)),
        text_(std::move(text)),
        index_(std::move(index)) {}

  [[nodiscard]] Values read(std::size_t column, Rows rows) const override;
  [[nodiscard]] bool reads_storage() const override { return true; }

  [[nodiscard]] const TextFile& text() const { return text_; }
  [[nodiscard]] const Index& index() const { return index_; }

 private:
  struct ParsedRows {
    std::vector<std::int64_t> rows;
    /// Column after column: the bits of a number, or a place in `texts`.
    std::vector<std::int64_t> cells;
    std::vector<std::string> texts{};
  };

  static LruCache<const ParsedRows>& cache() {
    // Never destroyed, since a table may last until the process ends.
    static auto* const batches = new LruCache<const ParsedRows>{std::int64_t{64} << 20U};
    return *batches;
  }

  [[nodiscard]] std::shared_ptr<const ParsedRows> parse(Rows rows) const;
  void parse_row(const Cells& cells, std::size_t slot, ParsedRows& parsed) const;

  TextFile text_;
  Index index_;
  LruCache<const ParsedRows>::Partition batches_{cache()};
};

Values TextTable::read(std::size_t column, Rows rows) const {
  constexpr std::int64_t kEntryBytes = 320;
  const std::int64_t row_bytes = (8 * (1 + std::ssize(columns()))) + (text_.size() / size());
  auto parsed =
      batches_.get(static_cast<std::int64_t>(checksum(std::as_bytes(rows))),
                   kEntryBytes + (row_bytes * std::ssize(rows)), [&] { return parse(rows); });
  if (!std::ranges::equal(parsed->rows, rows)) parsed = parse(rows);

  const auto cells = std::span{parsed->cells}.subspan(column * rows.size(), rows.size());
  Values values{columns()[column]};
  if (columns()[column].is_string()) {
    for (const std::int64_t place : cells) {
      const std::string& text = parsed->texts[static_cast<std::size_t>(place)];
      text.empty() ? values.levels.back().add_null() : values.add_string(text);
    }
  } else if (columns()[column].type == ElementType::boolean) {
    for (const std::int64_t cell : cells) values.bytes.push_back(static_cast<std::byte>(cell));
  } else {
    values.bytes.assign(std::as_bytes(cells).begin(), std::as_bytes(cells).end());
  }
  return values;
}

std::shared_ptr<const TextTable::ParsedRows> TextTable::parse(Rows rows) const {
  const std::vector<RequestedRow> sorted = in_row_order(rows);
  const auto block_of = [&](std::size_t i) {
    return static_cast<std::size_t>(sorted[i].row / index_.stride);
  };
  ParsedRows parsed{{rows.begin(), rows.end()},
                    std::vector<std::int64_t>(rows.size() * columns().size())};
  // One reader covers a run of neighbouring blocks.
  for (std::size_t begin = 0, end = 1; begin < sorted.size(); begin = end++) {
    while (end < sorted.size() && block_of(end) <= block_of(end - 1) + 1) ++end;
    RecordReader reader{text_,
                        index_.format.delimiter,
                        {index_.offsets[block_of(begin)]},
                        index_.offsets[block_of(end - 1) + 1]};
    std::int64_t row = sorted[begin].row - (sorted[begin].row % index_.stride);
    for (std::size_t next = begin; next < end;) {
      const Record* const record = reader.next();
      if (record == nullptr) text_.fail_changed();
      if (!index_.format.is_row(*record)) continue;
      while (next < end && sorted[next].row == row)
        parse_row(record->cells, sorted[next++].slot, parsed);
      ++row;
    }
  }
  return std::make_shared<const ParsedRows>(std::move(parsed));
}

void TextTable::parse_row(const Cells& cells, std::size_t slot, ParsedRows& parsed) const {
  if (cells.size() != index_.format.width) text_.fail_changed();
  for (const Field& field : index_.fields) {
    std::int64_t& into = parsed.cells[slot];
    slot += parsed.rows.size();
    const std::string_view text = cells[field.cell];
    if (field.type == Field::Type::text) {
      into = std::ssize(parsed.texts);
      parsed.texts.push_back(text_of(index_.format.is_padded ? trim(text) : text));
      continue;
    }
    const Cell cell = parse_cell(bare(text), index_.format.decimal_mark);
    const bool is_real = field.type == Field::Type::real;
    const CellKind exact = field.type == Field::Type::whole ? CellKind::whole : CellKind::boolean;
    if (is_real ? cell.kind == CellKind::word : cell.kind != exact) text_.fail_changed();
    into = is_real ? std::bit_cast<std::int64_t>(cell.real) : cell.whole;
  }
}

}  // namespace
}  // namespace csv

namespace {

void check_text_options(const OpenOptions& options) {
  if (std::string_view{"\"\r\n"}.find(options.delimiter) != std::string_view::npos) {
    throw Error(
        fmt::format(".delimiter cannot be {}. Give what parts the cells, or 0 to detect it.",
                    quote({&options.delimiter, 1})));
  }
  if (options.decimal_mark != 0 && options.decimal_mark != '.' && options.decimal_mark != ',') {
    throw Error(fmt::format(".decimal_mark cannot be {}. Give '.' or ',', or 0 to detect it.",
                            quote({&options.decimal_mark, 1})));
  }
  if (const std::int64_t line = options.header_line.value_or(0); line < 0) {
    throw Error(
        fmt::format(".header_line cannot be {}. Count lines from 1, or give 0 for none.", line));
  }
}

/// Widens `all` to hold the same column of another file too.
void merge_fields(csv::Field& all, const csv::Field& field) {
  using enum csv::Field::Type;
  if (all.why_not_real.empty() || (all.type != text && field.type == text)) {
    all.why_not_real = field.why_not_real;
  }
  all.is_mostly_numbers = all.is_mostly_numbers || field.is_mostly_numbers;
  if (all.type != field.type) all.type = all.why_not_real.empty() ? real : text;
}

}  // namespace

Json index_csv(const Path& path, const OpenOptions& options) {
  check_text_options(options);
  return make_index(csv::TextFile{path}, options);
}

TablePtr open_csv(const Path& path, const OpenOptions& /*options*/, const Json& index) {
  auto found = index.get<csv::Index>();
  csv::TextFile text{path};
  if (text.size() != found.offsets.back()) text.fail_changed();
  return std::make_shared<csv::TextTable>(std::move(text), std::move(found));
}

void reconcile_csv(std::vector<NamedTable>& parts) {
  std::map<std::string, csv::Field> merged;
  for (const NamedTable& part : parts) {
    const auto* const table = dynamic_cast<const csv::TextTable*>(part.table.get());
    if (table == nullptr) continue;
    for (const csv::Field& field : table->index().fields) {
      merge_fields(merged.try_emplace(field.name, field).first->second, field);
    }
  }
  for (NamedTable& part : parts) {
    const auto* const table = dynamic_cast<const csv::TextTable*>(part.table.get());
    if (table == nullptr || parts.size() == 1) continue;
    csv::Index index = table->index();
    for (csv::Field& field : index.fields) {
      const std::size_t cell = field.cell;
      field = merged.at(field.name);
      field.cell = cell;
    }
    part.table = std::make_shared<csv::TextTable>(table->text(), std::move(index));
  }
}

}  // namespace baton::detail
