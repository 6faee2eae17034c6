#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/table.hpp"
#include "formats/csv_schema.hpp"
#include "lru_cache.hpp"

namespace baton::detail::csv {

/// What it takes to find any row of a file.
struct IndexedText {
  TextFile text;
  Layout layout;
  RowIndex index;
};

/// A batch is asked for column by column, but text can only be read row by row. So the first
/// request parses all columns, and leaves them for the others in a cache that all files share.
class TextTable final : public ArrayTable {
 public:
  TextTable(std::shared_ptr<const IndexedText> file, Schema schema);

  void fill(std::size_t column, Rows rows, std::span<std::byte> into) const override;
  [[nodiscard]] bool reads_storage() const override { return true; }
  [[nodiscard]] std::string why_absent(std::string_view column) const override;

  [[nodiscard]] const std::shared_ptr<const IndexedText>& file() const { return file_; }
  [[nodiscard]] const Schema& schema() const { return schema_; }

 private:
  struct ParsedRows {
    std::vector<std::int64_t> rows;
    /// Column after column, each value in 8 bytes.
    std::vector<std::int64_t> values;
  };

  static LruCache<const ParsedRows>& cache();

  [[nodiscard]] std::shared_ptr<const ParsedRows> parse(Rows rows) const;
  [[nodiscard]] std::int64_t value_of(const Cells& cells, std::size_t column) const;

  std::shared_ptr<const IndexedText> file_;
  Schema schema_;
  LruCache<const ParsedRows>::Partition batches_;
};

}  // namespace baton::detail::csv
