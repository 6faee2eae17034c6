#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "core/threads.hpp"
#include "data/table.hpp"

namespace baton::detail {

/// The data of one rank's batch. A column is read ahead, or when it is first asked for.
/// Thread-safe.
class BatchData {
 public:
  /// With no `thread`, or once that is gone, a column is read by the thread that asks for it.
  BatchData(std::shared_ptr<const NamedTable> dataset, std::vector<std::int64_t> indices,
            std::weak_ptr<JobThread> thread);

  [[nodiscard]] const NamedTable& dataset() const { return *dataset_; }
  [[nodiscard]] Rows indices() const { return *indices_; }

  /// They last as long as this does. Throws Error if they cannot be read.
  const Values& column(std::size_t index);
  /// What a sample has taken, on average, in the columns that have been read.
  [[nodiscard]] std::size_t sample_bytes() const;
  /// Those that `column` has been called for.
  [[nodiscard]] std::vector<std::size_t> requested_columns() const;

  /// Queues reads, if there is a thread. Those that have not begun when this dies never do.
  void read_ahead(const std::vector<std::size_t>& columns);

 private:
  class Read;

  std::shared_ptr<const NamedTable> dataset_;
  std::shared_ptr<const std::vector<std::int64_t>> indices_;
  std::weak_ptr<JobThread> thread_;

  mutable std::mutex mutex_;  ///< Never held during a read.
  std::map<std::size_t, std::shared_ptr<Read>> columns_;
  std::set<std::size_t> requested_;
};

}  // namespace baton::detail
