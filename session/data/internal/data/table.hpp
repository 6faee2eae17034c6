#pragma once

#include <baton/metrics.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/values.hpp"

namespace baton::detail {

using Rows = std::span<const std::int64_t>;

/// The runs of rows that a table can only decode whole, such as row groups or gzip chunks.
struct Blocks {
  std::vector<std::int64_t> ends{};  ///< In order. None if any row can be read alone.
  std::int64_t bytes = 0;            ///< About what all take once they are decoded,
  std::int64_t largest = 0;          ///< and what the largest does.
};

class Table;
using TablePtr = std::shared_ptr<const Table>;

/// A part of a mixture.
struct MixedTable {
  std::string name;
  TablePtr table;
  double share;  ///< Of the samples that a stream draws.
};

/// An open dataset. Each kind of storage implements this, and knows nothing of orders or ranks.
/// It never changes, and the shards and batches that use it share it.
class Table {
 public:
  Table(std::int64_t size, std::vector<Column> columns)
      : size_(size), columns_(std::move(columns)) {}
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  virtual ~Table() = default;

  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] const std::vector<Column>& columns() const { return columns_; }

  /// The given rows of a column. There is at least one, and all are in range. Calls may run at
  /// once. Throws Error; the read may then be tried again.
  [[nodiscard]] virtual Values read(std::size_t column, Rows rows) const = 0;

  [[nodiscard]] virtual Blocks blocks() const { return {}; }
  /// If it is a mixture, its parts, whose rows follow each other.
  [[nodiscard]] virtual std::span<const MixedTable> mixture() const { return {}; }
  /// Where even a few rows would be slow to read: a checksum that stands for a column's contents.
  [[nodiscard]] virtual std::optional<std::uint64_t> digest(std::size_t /*column*/) const {
    return std::nullopt;
  }

  /// False if `read` calls a library that the program may be using too, and that is not
  /// thread-safe. Only the thread that runs `train` may read such a table.
  [[nodiscard]] virtual bool reads_from_any_thread() const { return true; }
  /// Whether `read` goes to files, so that reading ahead pays.
  [[nodiscard]] virtual bool reads_storage() const { return false; }
  /// If its source has a column of this name that the table lacks, sentences that say why.
  [[nodiscard]] virtual std::string why_absent(std::string_view /*column*/) const { return {}; }

 private:
  std::int64_t size_;
  std::vector<Column> columns_;
};

/// A table whose columns are all arrays, with no value missing.
class ArrayTable : public Table {
 public:
  using Table::Table;

  [[nodiscard]] Values read(std::size_t column, Rows rows) const final;

 private:
  /// As `read`, with the rows end to end.
  virtual void fill(std::size_t column, Rows rows, std::span<std::byte> into) const = 0;
};

/// One column that holds each row's own number.
TablePtr range_table(std::int64_t size);
/// One column of `size` samples, which lie end to end at `values`.
TablePtr memory_table(std::shared_ptr<const void> values, std::int64_t size, Column column);
/// Rows [begin, end), which must lie in `whole`.
TablePtr slice_table(TablePtr whole, std::int64_t begin, std::int64_t end);
/// As `Dataset::zip`. Throws Error if the lengths differ or the names are not distinct.
TablePtr zip_tables(const std::vector<std::pair<std::string, TablePtr>>& parts);

/// Checksums of a few rows spread over the table, as Position has them. A column that cannot be
/// read now is left out, since its error belongs to the batch that meets it.
Metrics fingerprint_of(const Table& table);
/// A column that both fingerprints have, with other checksums. Empty if there is none. A mixture's
/// are named "part/column", and `part` looks at one part's alone.
std::string differing_column(const Metrics& a, const Metrics& b, std::string_view part = {});

/// A table with the name that the run gave it, for messages.
struct NamedTable {
  std::string name;
  TablePtr table;

  /// The index of a column. Throws Refusal, listing the columns, if there is none of that name.
  [[nodiscard]] std::size_t find_column(std::string_view column) const;
  /// Throws Refusal for a column that is not `wanted`, as in "float32", and says how to read it.
  [[noreturn]] void refuse_as(const Column& column, std::string_view wanted) const;
};

/// One or more tables end to end, each named after its file. Columns are matched by name. Throws
/// Error, naming two of the files, if their columns differ.
TablePtr join_tables(const std::vector<NamedTable>& parts);

/// The parts end to end, with the columns that all have. Throws Error if there are none, if one
/// differs in its type, or if a part is empty.
TablePtr mix_tables(std::vector<MixedTable> parts);

}  // namespace baton::detail
