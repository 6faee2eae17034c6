#include "batch_data.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/heartbeat.hpp"

namespace baton::detail {

/// One column of the samples. It has all that its read needs, so it may outlive them.
class BatchData::Read {
 public:
  Read(TablePtr table, std::size_t column, std::shared_ptr<const std::vector<std::int64_t>> rows)
      : table_(std::move(table)),
        column_(column),
        rows_(std::move(rows)),
        values_(table_->columns()[column]),
        is_done_(rows_->empty()) {}

  [[nodiscard]] bool is_done() const { return is_done_; }
  /// Only once it is done. They never change after that.
  [[nodiscard]] const Values& values() const { return values_; }

  /// Does nothing once it has succeeded.
  void run() {
    const std::scoped_lock lock{mutex_};
    if (is_done_) return;
    values_ = table_->read(column_, *rows_);
    is_done_ = true;
  }

 private:
  TablePtr table_;
  std::size_t column_;
  std::shared_ptr<const std::vector<std::int64_t>> rows_;
  std::mutex mutex_;
  Values values_;
  std::atomic<bool> is_done_;
};

BatchData::BatchData(std::shared_ptr<const NamedTable> dataset, std::vector<std::int64_t> indices,
                     std::weak_ptr<JobThread> thread)
    : dataset_(std::move(dataset)),
      indices_(std::make_shared<const std::vector<std::int64_t>>(std::move(indices))),
      thread_(std::move(thread)) {}

const Values& BatchData::column(std::size_t index) {
  std::unique_lock lock{mutex_};
  requested_.insert(index);
  std::shared_ptr<Read>& slot = columns_[index];
  if (!slot) slot = std::make_shared<Read>(dataset_->table, index, indices_);
  const std::shared_ptr<Read> read = slot;
  lock.unlock();

  if (read->is_done()) return read->values();
  if (const std::shared_ptr<JobThread> thread = thread_.lock()) {
    wait_with_heartbeat(thread->submit([read] { read->run(); }));
  } else if (dataset_->table->reads_storage()) {
    without_heartbeat([&] { read->run(); });
  } else {
    read->run();
  }
  return read->values();
}

std::size_t BatchData::sample_bytes() const {
  const std::scoped_lock lock{mutex_};
  std::size_t bytes = 0;
  for (const auto& [index, read] : columns_) {
    if (read->is_done()) bytes += read->values().bytes.size();
  }
  return bytes / std::max<std::size_t>(indices_->size(), 1);
}

std::vector<std::size_t> BatchData::requested_columns() const {
  const std::scoped_lock lock{mutex_};
  return {requested_.begin(), requested_.end()};
}

void BatchData::read_ahead(const std::vector<std::size_t>& columns) {
  const std::shared_ptr<JobThread> thread = thread_.lock();
  if (!thread || indices_->empty()) return;
  const std::scoped_lock lock{mutex_};
  std::vector<std::weak_ptr<Read>> wanted;
  for (const std::size_t index : columns) {
    std::shared_ptr<Read>& slot = columns_[index];
    if (!slot) wanted.emplace_back(slot = std::make_shared<Read>(dataset_->table, index, indices_));
  }
  if (wanted.empty()) return;
  // One job, since waking a thread costs more than reading a column of numbers. If it fails,
  // `column` tries again, and so throws the error at the batch that has it.
  thread->submit_when_idle([wanted = std::move(wanted)] {
    for (const std::weak_ptr<Read>& one : wanted) {
      if (const std::shared_ptr<Read> read = one.lock()) read->run();
    }
  });
}

}  // namespace baton::detail
