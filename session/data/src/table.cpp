#include "data/table.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <set>
#include <utility>

#include "core/text.hpp"

namespace baton::detail {
namespace {

class RangeTable final : public ArrayTable {
 public:
  explicit RangeTable(std::int64_t size)
      : ArrayTable(size, {{kOnlyColumn, ElementType::int64, {}}}) {}

 private:
  void fill(std::size_t /*column*/, Rows rows, std::span<std::byte> into) const override {
    std::memcpy(into.data(), rows.data(), rows.size_bytes());
  }
};

class MemoryTable final : public ArrayTable {
 public:
  MemoryTable(std::shared_ptr<const void> values, std::int64_t size, Column column)
      : ArrayTable(size, {std::move(column)}), values_(std::move(values)) {}

 private:
  void fill(std::size_t column, Rows rows, std::span<std::byte> into) const override {
    const auto* const values = static_cast<const std::byte*>(values_.get());
    const std::size_t width = columns()[column].sample_bytes();
    for (const std::int64_t row : rows) {
      std::memcpy(into.data(), values + (static_cast<std::size_t>(row) * width), width);
      into = into.subspan(width);
    }
  }

  std::shared_ptr<const void> values_;
};

class SliceTable final : public Table {
 public:
  SliceTable(TablePtr whole, std::int64_t begin, std::int64_t end)
      : Table(end - begin, whole->columns()), whole_(std::move(whole)), begin_(begin) {}

  [[nodiscard]] Values read(std::size_t column, Rows rows) const override {
    std::vector<std::int64_t> shifted(rows.begin(), rows.end());
    for (std::int64_t& row : shifted) row += begin_;
    return whole_->read(column, shifted);
  }

  [[nodiscard]] Blocks blocks() const override {
    const Blocks whole = whole_->blocks();
    if (whole.ends.empty() || size() == 0) return {};
    Blocks own{.largest = whole.largest};
    for (const std::int64_t end : whole.ends) {
      if (end > begin_ && end < begin_ + size()) own.ends.push_back(end - begin_);
    }
    own.ends.push_back(size());
    own.bytes = std::min(whole.bytes, whole.largest * std::ssize(own.ends));
    return own;
  }

  [[nodiscard]] std::optional<std::uint64_t> digest(std::size_t column) const override {
    const auto whole = whole_->digest(column);
    return whole ? std::optional{*whole + static_cast<std::uint64_t>(begin_)} : std::nullopt;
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

  [[nodiscard]] Values read(std::size_t column, Rows rows) const override {
    return origins_[column].table->read(origins_[column].column, rows);
  }

  /// Those of the largest part. Each needs all the other parts' blocks that it overlaps.
  [[nodiscard]] Blocks blocks() const override {
    std::vector<Blocks> all;
    all.reserve(parts_.size());
    for (const auto& [name, table] : parts_) all.push_back(table->blocks());
    if (all.empty()) return {};
    std::ranges::stable_sort(all, std::greater{}, &Blocks::bytes);
    Blocks& main = all.front();
    for (const Blocks& other : std::span{all}.subspan(1)) {
      std::ptrdiff_t overlapped = 0;
      for (std::int64_t begin = 0; const std::int64_t end : main.ends) {
        const auto first = std::ranges::upper_bound(other.ends, std::exchange(begin, end));
        overlapped = std::max(overlapped, std::ranges::lower_bound(other.ends, end) - first + 1);
      }
      main.bytes += other.bytes;
      main.largest += std::min(overlapped * other.largest, other.bytes);
    }
    return main;
  }

  [[nodiscard]] std::optional<std::uint64_t> digest(std::size_t column) const override {
    return origins_[column].table->digest(origins_[column].column);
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
                        column.describe_type());
  }
  if (columns.size() > kMostShown) text += fmt::format(" and {} more", columns.size() - kMostShown);
  return text;
}

}  // namespace

Values ArrayTable::read(std::size_t column, Rows rows) const {
  Values values{columns()[column]};
  values.bytes.resize(rows.size() * values.item_bytes);
  fill(column, rows, values.bytes);
  return values;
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

void NamedTable::refuse_as(const Column& column, std::string_view wanted) const {
  std::string advice = column.why_not_numbers;
  if (column.list_depth > (column.is_string() ? 0 : 1)) {
    advice = "Only Python reads such a column.";
  } else if (advice.empty() && column.is_string()) {
    advice = fmt::format("Ask for texts({}).", quote(column.name));
  } else if (advice.empty()) {
    advice = fmt::format("Ask for {}<{}>({}), and convert the values.",
                         column.is_array() ? "column" : "lists", cpp_name(column.type),
                         quote(column.name));
  }
  throw Refusal(fmt::format(
      "column {} of dataset {} holds {}, not {}. {} The dataset has {}.", quote(column.name),
      quote(name), column.is_array() ? std::string{to_string(column.type)} : column.describe_type(),
      wanted, advice, list_columns(table->columns())));
}

}  // namespace baton::detail
