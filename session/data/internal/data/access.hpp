#pragma once

#include <baton/dataset.hpp>
#include <baton/dataset_shard.hpp>

#include <utility>

#include "data/cursor.hpp"
#include "data/samples.hpp"

namespace baton::detail {

/// For bindings, which learn types only at run time, and have loaders that work ahead.
struct DataAccess {
  static Dataset in_memory(std::shared_ptr<const void> values, std::int64_t count, ElementType type,
                           const Dimensions& sample_shape) {
    return Dataset::in_memory(std::move(values), count, type, sample_shape);
  }

  static const std::vector<Column>& columns(const Batch& batch) {
    return batch.samples_->dataset().table->columns();
  }
  /// Throws Refusal, listing the columns, for a wrong name.
  static const Column& column(const Batch& batch, std::string_view name) {
    return columns(batch)[batch.samples_->dataset().find_column(name)];
  }
  static std::span<const std::byte> bytes(const Batch& batch, const Column& column) {
    return batch.column_bytes(column.name, column.type);
  }

  static Cursor& cursor(const BatchStream& stream) { return *stream.cursor_; }
};

}  // namespace baton::detail
