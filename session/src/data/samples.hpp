#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "session/src/data/table.hpp"

namespace baton::detail {

/// The data of one rank's batch. A column is read when it is first asked for. Thread-safe.
class Samples {
 public:
  Samples(std::shared_ptr<const NamedTable> dataset, std::vector<std::int64_t> indices)
      : dataset_(std::move(dataset)), indices_(std::move(indices)) {}

  [[nodiscard]] Rows indices() const { return indices_; }

  /// As `Batch::column`. The bytes last as long as this does.
  std::span<const std::byte> column(std::string_view name, ElementType type);

 private:
  std::shared_ptr<const NamedTable> dataset_;
  std::vector<std::int64_t> indices_;
  std::mutex mutex_;
  std::map<std::size_t, std::vector<std::byte>> columns_;
};

}  // namespace baton::detail
