#include "batch_data.hpp"

#include <baton/dataset_shard.hpp>

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/heartbeat.hpp"
#include "data/access.hpp"
#include "data/stream_use.hpp"

namespace baton {
namespace detail {

/// One column of the samples. It has all that its read needs, so it may outlive them.
class BatchData::Values {
 public:
  Values(TablePtr table, std::size_t column, std::shared_ptr<const std::vector<std::int64_t>> rows)
      : table_(std::move(table)), column_(column), rows_(std::move(rows)) {}

  [[nodiscard]] bool is_read() const { return is_read_; }
  /// Only once they are read. They never change after that.
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

  /// Does nothing once it has succeeded.
  void read() {
    const std::scoped_lock lock{mutex_};
    if (is_read_) return;
    bytes_.resize(rows_->size() * table_->columns()[column_].sample_bytes());
    table_->read(column_, *rows_, bytes_);
    is_read_ = true;
  }

 private:
  TablePtr table_;
  std::size_t column_;
  std::shared_ptr<const std::vector<std::int64_t>> rows_;
  std::mutex mutex_;
  std::vector<std::byte> bytes_;
  std::atomic<bool> is_read_{false};
};

BatchData::BatchData(std::shared_ptr<const NamedTable> dataset, std::vector<std::int64_t> indices,
                     std::shared_ptr<JobThread> thread)
    : dataset_(std::move(dataset)),
      indices_(std::make_shared<const std::vector<std::int64_t>>(std::move(indices))),
      thread_(std::move(thread)) {}

std::span<const std::byte> BatchData::column(std::string_view name, ElementType type) {
  // An empty part checks too, so that all ranks fail alike.
  const std::size_t index = dataset_->find_column(name, type);
  std::unique_lock lock{mutex_};
  requested_.insert(index);
  if (indices_->empty()) return {};
  std::shared_ptr<Values>& slot = columns_[index];
  if (!slot) slot = std::make_shared<Values>(dataset_->table, index, indices_);
  const std::shared_ptr<Values> values = slot;
  lock.unlock();

  if (values->is_read()) return values->bytes();
  if (thread_) {
    wait_with_heartbeat(thread_->submit([values] { values->read(); }));
  } else if (dataset_->table->reads_storage()) {
    without_heartbeat([&] { values->read(); });
  } else {
    values->read();
  }
  return values->bytes();
}

std::vector<std::size_t> BatchData::requested_columns() const {
  const std::scoped_lock lock{mutex_};
  return {requested_.begin(), requested_.end()};
}

void BatchData::read_ahead(const std::vector<std::size_t>& columns) {
  if (indices_->empty()) return;
  const std::scoped_lock lock{mutex_};
  for (const std::size_t index : columns) {
    std::shared_ptr<Values>& slot = columns_[index];
    if (slot) continue;
    slot = std::make_shared<Values>(dataset_->table, index, indices_);
    // If this fails, `column` tries again, and so throws the error at the batch that has it.
    thread_->submit_when_idle([wanted = std::weak_ptr{slot}] {
      if (const std::shared_ptr<Values> values = wanted.lock()) values->read();
    });
  }
}

const std::vector<Column>& DataAccess::columns(const Batch& batch) {
  return batch.samples_->dataset().table->columns();
}

const Column& DataAccess::column(const Batch& batch, std::string_view name) {
  return columns(batch)[batch.samples_->dataset().find_column(name)];
}

}  // namespace detail

std::span<const std::int64_t> Batch::indices() const {
  if (use_) use_->note_read(step_);
  return samples_->indices().subspan(static_cast<std::size_t>(first_),
                                     static_cast<std::size_t>(size_));
}

std::span<const std::byte> Batch::column_bytes(std::string_view name, ElementType type) const {
  if (use_) use_->note_read(step_);
  const std::span<const std::byte> all = samples_->column(name, type);
  if (all.empty()) return all;
  const std::size_t width = all.size() / samples_->indices().size();
  return all.subspan(static_cast<std::size_t>(first_) * width,
                     static_cast<std::size_t>(size_) * width);
}

void Batch::finish() const {
  if (use_ && use_->finished <= step_) use_->finished = step_ + 1;
}

std::vector<Batch> Batch::micro_batches() const {
  std::vector<Batch> all;
  for (std::int64_t done = 0; done < size_; done += all.back().size_) {
    Batch micro = *this;
    micro.first_ += done;
    micro.size_ = micro_size_ == 0 ? size_ : std::min(micro_size_, size_ - done);
    micro.micro_index_ += std::ssize(all);
    all.push_back(std::move(micro));
  }
  return all;
}

}  // namespace baton
