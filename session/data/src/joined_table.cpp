#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <numeric>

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

class JoinedTable : public Table {
 public:
  JoinedTable(std::int64_t size, std::vector<Column> columns, std::vector<JoinedPart> parts)
      : Table(size, std::move(columns)), parts_(std::move(parts)) {}

  [[nodiscard]] Values read(std::size_t column, Rows rows) const override {
    const std::vector<RequestedRow> sorted = in_row_order(rows);
    std::vector<Values> found;
    // For each row, which of those has it, and as which sample.
    std::vector<std::pair<std::size_t, std::int64_t>> places(rows.size());
    std::vector<std::int64_t> local;
    for (auto next = sorted.begin(); next != sorted.end();) {
      const JoinedPart& part =
          *std::prev(std::ranges::upper_bound(parts_, next->row, {}, &JoinedPart::begin));
      local.clear();
      for (; next != sorted.end() && next->row < part.begin + part.table->size(); ++next) {
        places[next->slot] = {found.size(), std::ssize(local)};
        local.push_back(next->row - part.begin);
      }
      found.push_back(part.table->read(part.columns[column], local));
    }
    Values values{columns()[column]};
    values.bytes.reserve(std::transform_reduce(found.begin(), found.end(), std::size_t{0},
                                               std::plus{},
                                               [](const Values& one) { return one.bytes.size(); }));
    for (const auto& [part, sample] : places) values.add_sample(found[part], sample);
    return values;
  }

  [[nodiscard]] Blocks blocks() const override {
    Blocks all;
    for (const JoinedPart& part : parts_) {
      const Blocks own = part.table->blocks();
      for (const std::int64_t end : own.ends) all.ends.push_back(part.begin + end);
      if (own.ends.empty()) all.ends.push_back(part.begin + part.table->size());
      all.bytes += own.bytes;
      all.largest = std::max(all.largest, own.largest);
    }
    return all.bytes > 0 ? all : Blocks{};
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

class MixtureTable final : public JoinedTable {
 public:
  MixtureTable(std::int64_t size, std::vector<Column> columns, std::vector<JoinedPart> joined,
               std::vector<MixedTable> parts)
      : JoinedTable(size, std::move(columns), std::move(joined)), mixture_(std::move(parts)) {}

  [[nodiscard]] std::span<const MixedTable> mixture() const override { return mixture_; }
  [[nodiscard]] std::string why_absent(std::string_view column) const override {
    const auto lacking = std::ranges::find_if(mixture_, [&](const MixedTable& part) {
      return std::ranges::count(part.table->columns(), column, &Column::name) == 0;
    });
    return fmt::format("Its part {} lacks it.", quote(lacking->name));
  }

 private:
  std::vector<MixedTable> mixture_;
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
    if (match.describe_type() != column.describe_type()) {
      fail_to_join(fmt::format("column {} holds {} in {}, but {} in {}", quote(column.name),
                               column.describe_type(), quote(first.name), match.describe_type(),
                               quote(other.name)));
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

TablePtr mix_tables(std::vector<MixedTable> parts) {
  std::vector<Column> columns = parts.front().table->columns();
  for (const MixedTable& part : parts) {
    std::erase_if(columns, [&](const Column& column) {
      return std::ranges::count(part.table->columns(), column.name, &Column::name) == 0;
    });
    if (part.table->size() == 0 || columns.empty()) {
      throw Error(fmt::format(
          "the part {} of Dataset::mix has {}. Check its data, or name its columns with "
          "Dataset::zip.",
          quote(part.name),
          part.table->size() == 0 ? "no samples" : "no column in common with those before it"));
    }
  }
  std::vector<JoinedPart> joined;
  std::int64_t size = 0;
  for (const MixedTable& part : parts) {
    joined.push_back({part.table, size, {}});
    for (const Column& column : columns) {
      const auto own = std::ranges::find(part.table->columns(), column.name, &Column::name);
      if (own->describe_type() != column.describe_type()) {
        throw Error(fmt::format(
            "column {} holds {} in the part {} of Dataset::mix, but {} in {}. Save both alike, or "
            "leave it out with OpenOptions::columns.",
            quote(column.name), column.describe_type(), quote(parts.front().name),
            own->describe_type(), quote(part.name)));
      }
      joined.back().columns.push_back(
          static_cast<std::size_t>(own - part.table->columns().begin()));
    }
    if (__builtin_add_overflow(size, part.table->size(), &size))
      throw Error("the parts of Dataset::mix have over 2^63 samples. Check their sizes.");
  }
  return std::make_shared<MixtureTable>(size, std::move(columns), std::move(joined),
                                        std::move(parts));
}

}  // namespace baton::detail
