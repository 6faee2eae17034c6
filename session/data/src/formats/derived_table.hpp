#pragma once

#include <utility>

#include "data/table.hpp"

namespace baton::detail {

/// One column that is computed from another table's only one, and so costs what that does.
class DerivedTable : public Table {
 public:
  DerivedTable(TablePtr source, std::int64_t size, Column column)
      : Table(size, {std::move(column)}), source_(std::move(source)) {}

  [[nodiscard]] Blocks blocks() const override { return source_->blocks(); }
  [[nodiscard]] bool reads_from_any_thread() const final {
    return source_->reads_from_any_thread();
  }
  [[nodiscard]] bool reads_storage() const final { return source_->reads_storage(); }

 protected:
  [[nodiscard]] const Table& source() const { return *source_; }

 private:
  TablePtr source_;
};

}  // namespace baton::detail
