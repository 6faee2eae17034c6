#include "data/table.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "core/text.hpp"

namespace baton::detail {
namespace {

class RangeTable final : public Table {
 public:
  explicit RangeTable(std::int64_t size) : Table(size, {{kOnlyColumn, ElementType::int64, {}}}) {}

  void read(std::size_t /*column*/, Rows rows, std::span<std::byte> into) const override {
    std::memcpy(into.data(), rows.data(), rows.size_bytes());
  }
};

class MemoryTable final : public Table {
 public:
  MemoryTable(std::shared_ptr<const void> values, std::int64_t size, Column column)
      : Table(size, {std::move(column)}), values_(std::move(values)) {}

  void read(std::size_t column, Rows rows, std::span<std::byte> into) const override {
    const auto* const values = static_cast<const std::byte*>(values_.get());
    const std::size_t width = columns()[column].sample_bytes();
    for (const std::int64_t row : rows) {
      std::memcpy(into.data(), values + (static_cast<std::size_t>(row) * width), width);
      into = into.subspan(width);
    }
  }

 private:
  std::shared_ptr<const void> values_;
};

class SliceTable final : public Table {
 public:
  SliceTable(TablePtr whole, std::int64_t begin, std::int64_t end)
      : Table(end - begin, whole->columns()), whole_(std::move(whole)), begin_(begin) {}

  void read(std::size_t column, Rows rows, std::span<std::byte> into) const override {
    std::vector<std::int64_t> shifted(rows.begin(), rows.end());
    for (std::int64_t& row : shifted) row += begin_;
    whole_->read(column, shifted, into);
  }

  [[nodiscard]] bool reads_from_any_thread() const override {
    return whole_->reads_from_any_thread();
  }
  [[nodiscard]] bool reads_storage() const override { return whole_->reads_storage(); }
  [[nodiscard]] std::string why_absent(std::string_view column) const override {
    return whole_->why_absent(column);
  }

 private:
  TablePtr whole_;
  std::int64_t begin_;
};

class ZipTable final : public Table {
 public:
  struct Origin {
    TablePtr table;
    std::size_t column;
  };

  ZipTable(std::int64_t size, std::vector<Column> columns, std::vector<Origin> origins,
           std::vector<std::pair<std::string, TablePtr>> parts)
      : Table(size, std::move(columns)), origins_(std::move(origins)), parts_(std::move(parts)) {}

  void read(std::size_t column, Rows rows, std::span<std::byte> into) const override {
    origins_[column].table->read(origins_[column].column, rows, into);
  }

  [[nodiscard]] bool reads_from_any_thread() const override {
    return std::ranges::all_of(origins_, &Table::reads_from_any_thread, &Origin::table);
  }
  [[nodiscard]] bool reads_storage() const override {
    return std::ranges::any_of(origins_, &Table::reads_storage, &Origin::table);
  }
  [[nodiscard]] std::string why_absent(std::string_view column) const override {
    for (const auto& [name, table] : parts_) {
      if (column.starts_with(name + "/")) return table->why_absent(column.substr(name.size() + 1));
    }
    return {};
  }

 private:
  std::vector<Origin> origins_;
  std::vector<std::pair<std::string, TablePtr>> parts_;
};

/// The type as a program spells it.
std::string cpp_name(ElementType type) {
  switch (type) {
    case ElementType::float16:
      return "baton::Float16";
    case ElementType::bfloat16:
      return "baton::BFloat16";
    case ElementType::float32:
      return "float";
    case ElementType::float64:
      return "double";
    case ElementType::long_double:
      return "long double";
    case ElementType::boolean:
      return "bool";
    default:
      return fmt::format("std::{}_t", to_string(type));
  }
}

/// As in `"x" (uint8[28, 28]), "y" (uint8)`.
std::string list_columns(const std::vector<Column>& columns) {
  constexpr std::size_t kMostShown = 20;
  std::string text;
  for (const Column& column : std::span{columns}.first(std::min(columns.size(), kMostShown))) {
    text += fmt::format("{}{} ({})", text.empty() ? "" : ", ", quote(column.name),
                        describe(column.type, column.sample_shape));
  }
  if (columns.size() > kMostShown) text += fmt::format(" and {} more", columns.size() - kMostShown);
  return text;
}

}  // namespace

std::size_t Column::sample_bytes() const {
  std::int64_t bytes = size_of(type);
  for (const std::int64_t extent : sample_shape) bytes *= extent;
  return static_cast<std::size_t>(bytes);
}

TablePtr range_table(std::int64_t size) { return std::make_shared<RangeTable>(size); }

TablePtr memory_table(std::shared_ptr<const void> values, std::int64_t size, Column column) {
  return std::make_shared<MemoryTable>(std::move(values), size, std::move(column));
}

TablePtr slice_table(TablePtr whole, std::int64_t begin, std::int64_t end) {
  return std::make_shared<SliceTable>(std::move(whole), begin, end);
}

TablePtr zip_tables(const std::vector<std::pair<std::string, TablePtr>>& parts) {
  const std::int64_t size = parts.empty() ? 0 : parts.front().second->size();
  std::vector<Column> columns;
  std::vector<ZipTable::Origin> origins;
  std::set<std::string> names;
  for (const auto& [name, table] : parts) {
    if (name.empty()) throw Error("a part of Dataset::zip has no name. Give each part one.");
    if (table->size() != size) {
      throw Error(fmt::format(
          "{} has {} samples, but {} has {}. Dataset::zip needs parts of one length: check that "
          "they belong together.",
          quote(parts.front().first), size, quote(name), table->size()));
    }
    for (std::size_t index = 0; index < table->columns().size(); ++index) {
      Column column = table->columns()[index];
      column.name = table->columns().size() == 1 ? name : name + "/" + column.name;
      if (!names.insert(column.name).second) {
        throw Error(fmt::format("Dataset::zip has two columns named {}. Rename one of them.",
                                quote(column.name)));
      }
      columns.push_back(std::move(column));
      origins.push_back({table, index});
    }
  }
  return std::make_shared<ZipTable>(size, std::move(columns), std::move(origins), parts);
}

std::size_t NamedTable::find_column(std::string_view column) const {
  const std::vector<Column>& columns = table->columns();
  const auto found = std::ranges::find(columns, column, &Column::name);
  if (found == columns.end()) {
    const std::string why = table->why_absent(column);
    throw Refusal(fmt::format("dataset {} has no column {}. {} has {}.", quote(name), quote(column),
                              why.empty() ? "It" : why + " The dataset", list_columns(columns)));
  }
  return static_cast<std::size_t>(found - columns.begin());
}

std::size_t NamedTable::find_column(std::string_view column, ElementType type) const {
  const std::size_t index = find_column(column);
  const ElementType stored = table->columns()[index].type;
  if (stored != type) {
    throw Refusal(fmt::format(
        "column {} of dataset {} holds {}, not {}. Ask for column<{}>({}), and convert the values. "
        "The dataset has {}.",
        quote(column), quote(name), to_string(stored), to_string(type), cpp_name(stored),
        quote(column), list_columns(table->columns())));
  }
  return index;
}

}  // namespace baton::detail
