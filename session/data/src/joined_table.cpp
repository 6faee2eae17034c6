#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>

#include "core/text.hpp"
#include "data/table.hpp"
#include "row_order.hpp"

namespace baton::detail {
namespace {

struct JoinedPart {
  TablePtr table;
  std::int64_t begin;
  /// Where this table has each of the joined table's columns.
  std::vector<std::size_t> columns;
};

class JoinedTable final : public Table {
 public:
  JoinedTable(std::int64_t size, std::vector<Column> columns, std::vector<JoinedPart> parts)
      : Table(size, std::move(columns)), parts_(std::move(parts)) {}

  void read(std::size_t column, Rows rows, std::span<std::byte> into) const override {
    const std::size_t width = columns()[column].sample_bytes();
    const std::vector<RequestedRow> sorted = in_row_order(rows);
    std::vector<std::int64_t> local;
    std::vector<std::byte> samples;
    for (auto next = sorted.begin(); next != sorted.end();) {
      const JoinedPart& part =
          *std::prev(std::ranges::upper_bound(parts_, next->row, {}, &JoinedPart::begin));
      const std::span<const RequestedRow> own{
          next, std::ranges::lower_bound(next, sorted.end(), part.begin + part.table->size(), {},
                                         &RequestedRow::row)};
      local.clear();
      for (const RequestedRow& requested : own) local.push_back(requested.row - part.begin);
      samples.resize(own.size() * width);
      part.table->read(part.columns[column], local, samples);
      for (std::size_t index = 0; index < own.size(); ++index) {
        std::memcpy(&into[own[index].slot * width], &samples[index * width], width);
      }
      next += std::ssize(own);
    }
  }

  [[nodiscard]] bool reads_from_any_thread() const override {
    return std::ranges::all_of(parts_, &Table::reads_from_any_thread, &JoinedPart::table);
  }
  [[nodiscard]] bool reads_storage() const override {
    return std::ranges::any_of(parts_, &Table::reads_storage, &JoinedPart::table);
  }
  [[nodiscard]] std::string why_absent(std::string_view column) const override {
    return parts_.empty() ? "" : parts_.front().table->why_absent(column);
  }

 private:
  std::vector<JoinedPart> parts_;
};

[[noreturn]] void fail_to_join(std::string_view cause) {
  throw Error(fmt::format(
      "{}. The files of one dataset need the same columns: leave one of the two out, save it like "
      "the other, or name the columns that they share in OpenOptions::columns.",
      cause));
}

[[noreturn]] void fail_lacking(const NamedTable& with, const NamedTable& without,
                               std::string_view column) {
  fail_to_join(fmt::format("{} has the column {}, but {} does not", quote(with.name), quote(column),
                           quote(without.name)));
}

std::vector<std::size_t> match_columns(const NamedTable& first, const NamedTable& other) {
  const std::vector<Column>& others = other.table->columns();
  std::map<std::string_view, std::size_t> unmatched;
  for (std::size_t index = 0; index < others.size(); ++index) unmatched[others[index].name] = index;

  std::vector<std::size_t> places;
  for (const Column& column : first.table->columns()) {
    const auto found = unmatched.extract(column.name);
    if (!found) fail_lacking(first, other, column.name);
    const Column& match = others[found.mapped()];
    if (match.type != column.type || match.sample_shape != column.sample_shape) {
      fail_to_join(fmt::format("column {} holds {} in {}, but {} in {}", quote(column.name),
                               describe(column.type, column.sample_shape), quote(first.name),
                               describe(match.type, match.sample_shape), quote(other.name)));
    }
    places.push_back(found.mapped());
  }
  if (!unmatched.empty()) fail_lacking(other, first, unmatched.begin()->first);
  return places;
}

}  // namespace

TablePtr join_tables(const std::vector<NamedTable>& parts) {
  if (parts.size() == 1) return parts.front().table;
  std::vector<JoinedPart> filled;
  std::int64_t size = 0;
  for (const NamedTable& part : parts) {
    std::vector<std::size_t> columns = match_columns(parts.front(), part);
    if (part.table->size() > std::numeric_limits<std::int64_t>::max() - size) {
      throw Error(fmt::format("with {} there are over 2^63 samples. Check the files' headers.",
                              quote(part.name)));
    }
    if (part.table->size() > 0) filled.push_back({part.table, size, std::move(columns)});
    size += part.table->size();
  }
  return std::make_shared<JoinedTable>(size, parts.front().table->columns(), std::move(filled));
}

}  // namespace baton::detail
