#pragma once

#include <baton/dataset_shard.hpp>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "data/cursor.hpp"
#include "data/replica_log.hpp"
#include "data/sample_order.hpp"
#include "data/shards.hpp"
#include "data/stream_use.hpp"
#include "data/table.hpp"

namespace baton::detail {

class JobThread;

/// The state behind a DatasetShard: its table and its one position. `Shards` owns it. Thread-safe.
/// A call that throws leaves the position as it was.
class Shard {
 public:
  /// The table has at least one sample. The log must outlive this.
  Shard(NamedTable dataset, std::uint64_t seed, Place place, ReplicaLog& replica_log,
        bool has_numbered_files);

  [[nodiscard]] DatasetShard& handle() { return handle_; }
  [[nodiscard]] const NamedTable& dataset() const { return *dataset_; }
  [[nodiscard]] ReplicaLog& replica_log() const { return replica_log_; }
  [[nodiscard]] std::uint64_t seed() const { return seed_; }
  [[nodiscard]] std::int64_t size() const { return dataset_->table->size(); }

  /// Nothing until a batch has been handed out, in this attempt or an earlier one.
  [[nodiscard]] std::optional<Position> position() const;
  /// As those of `Shards`, for this one.
  void check_can_save() const;
  [[nodiscard]] StreamProgress progress() const;
  [[nodiscard]] bool has_stream() const { return has_stream_; }
  /// In this attempt.
  [[nodiscard]] bool has_looped() const { return has_looped_; }
  void set_checks(DataChecks checks) { checks_ = std::move(checks); }

  /// As those of `Shards`.
  void resume(const Metrics& record, const std::string& resumed_from);
  void skip(Skips::Range batches);

  /// As `DatasetShard::batches` and `scan`.
  std::shared_ptr<Cursor> batches(const BatchOptions& options);
  std::shared_ptr<Cursor> scan(std::int64_t global_size, const ScanOptions& options);

  /// A loop over a training stream begins. Calls to `batches` from now on are repeated ones.
  void begin_loop(std::int64_t end);
  [[nodiscard]] std::int64_t next_step() const;
  /// Returns the next step and moves past it. Throws Refusal if another stream has moved the
  /// position in another order since `batches` made this one.
  std::int64_t take_step(const SampleOrder& order, std::int64_t end);
  void note_scanned();
  [[nodiscard]] std::shared_ptr<StreamUse> use() const;

  /// Whether Baton's thread reads the table, which makes it worth reading ahead.
  [[nodiscard]] bool reads_ahead() const { return read_thread_ != nullptr; }
  /// Reads nothing yet.
  [[nodiscard]] std::shared_ptr<BatchData> samples(std::vector<std::int64_t> indices) const;
  /// Keeps the latest batch of each kind, so that spans outlive a loop that ends by
  /// `break`.
  void keep_alive(Cursor::Kind kind, std::shared_ptr<BatchData> samples);

 private:
  /// The order in which the position goes on with these settings. The caller holds the lock.
  SampleOrder order_to_continue(const SampleOrder& wanted, bool may_change);

  /// The step that a checkpoint would hold. The caller holds the lock.
  [[nodiscard]] std::int64_t done_step() const;
  void refuse_if_ranks_differ(std::string_view advice) const;

  std::shared_ptr<const NamedTable> dataset_;
  std::uint64_t seed_;
  Place place_;
  ReplicaLog& replica_log_;
  bool has_numbered_files_;
  /// Batches do not own it, so no read is under way once the shard is gone.
  std::shared_ptr<JobThread> read_thread_;
  DatasetShard handle_{*this};
  std::atomic<bool> has_stream_ = false;
  std::atomic<bool> has_looped_ = false;

  mutable std::mutex mutex_;
  Position position_;
  std::optional<std::string> resumed_from_;  ///< The checkpoint that the position is still at.
  std::shared_ptr<void> cache_room_;         ///< In the block cache.
  std::string last_warning_;
  DataChecks checks_;
  std::shared_ptr<StreamUse> use_ = std::make_shared<StreamUse>();
  std::int64_t end_ = -1;  ///< Of the stream that gave the last batch.
  std::int64_t scanned_ = 0;
  std::optional<std::thread::id>
      taker_;  ///< Of the training batches. No thread's if there are several.
  std::shared_ptr<BatchData> latest_training_;
  std::shared_ptr<BatchData> latest_scan_;
};

}  // namespace baton::detail
