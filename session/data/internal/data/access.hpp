#pragma once

#include <baton/dataset.hpp>
#include <baton/dataset_shard.hpp>

#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "data/cursor.hpp"
#include "data/table.hpp"

namespace baton::detail {

/// For bindings, which learn types only at run time, and have loaders that work ahead. It owns
/// nothing: a result lasts as long as its batch or stream, and has the same rules for threads.
struct DataAccess {
  static Dataset in_memory(std::shared_ptr<const void> values, std::int64_t count, ElementType type,
                           const Dimensions& sample_shape) {
    return Dataset::in_memory(std::move(values), count, type, sample_shape);
  }

  static const NamedTable& dataset(const Batch& batch);
  /// Throws Refusal, listing the columns, for a wrong name.
  static const Column& column(const Batch& batch, std::string_view name);
  /// Of one of the dataset's own `Column`s. A micro-batch has only the samples from `first` on.
  static const Values& values(const Batch& batch, const Column& column);
  static std::int64_t first(const Batch& batch) { return batch.first_; }
  /// The batch's own part of those, if the column is an array.
  static std::span<const std::byte> array(const Batch& batch, const Values& values);

  static Replica replica(const Batch& batch) { return batch.replica_; }
  static Cursor& cursor(const BatchStream& stream) { return *stream.cursor_; }
};

}  // namespace baton::detail
