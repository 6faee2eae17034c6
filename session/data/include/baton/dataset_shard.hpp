#pragma once

#include <baton/count.hpp>
#include <baton/element.hpp>
#include <baton/metrics.hpp>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace baton {

namespace detail {
class Cursor;
class BatchData;
class Shard;
struct DataAccess;
struct StreamUse;

/// Which part of each global batch a rank takes. Without replicas, its rank among all.
struct Replica {
  int number = 0;
  int count = 1;

  bool operator==(const Replica&) const = default;
};
}  // namespace detail

/// As `epochs` or `steps`: no limit.
inline constexpr std::int64_t endless = std::numeric_limits<std::int64_t>::max();

struct BatchOptions {
  /// The samples in one batch, over all ranks. Required.
  Count global_size = 0;
  /// The stream ends at whichever limit comes first; with neither, after one epoch. Both count from
  /// the start of the run, not of the call or the attempt.
  std::optional<Count> epochs{};
  std::optional<Count> steps{};
  /// Whether each epoch has an order of its own, fixed by the run's seed.
  bool shuffle = true;
  /// Whether an epoch leaves out the samples that do not fill a last batch.
  bool drop_last = false;
  /// Cuts each global batch into micro-batches of this many samples, of which the last may be
  /// short. Ranks then take whole ones. It may change at a resume. 0 for none.
  Count micro_size = 0;
  /// For slow storage: shuffles blocks of this many neighbouring samples, and then the samples of
  /// 32 blocks at a time. 0 shuffles all samples freely. Without `shuffle` it has no effect.
  Count block_size = 0;
  /// Goes on, with a warning, where a change to the order would be refused. With another
  /// `global_size` or `drop_last`, the epoch goes on at its next sample. With another dataset size,
  /// contents, seed, `shuffle` or `block_size`, the rest of the epoch is left out and the next one
  /// begins. With other weights, each part of a mixture goes on from its own place.
  bool may_change_order = false;
  /// For a model that spans ranks: cuts each global batch into `replicas` parts, and gives this
  /// rank part `replica`. Set both or neither. They may change at a resume. The next report refuses
  /// the run if ranks disagree on `replicas`, or no rank has some part.
  ///
  /// Sums and means then count each replica once, with the average of its ranks' values. A rank
  /// that has none, such as a pipeline's first stage, gives `sum(0)` or `mean(0, 0)`.
  std::optional<Count> replica{};
  std::optional<Count> replicas{};
  /// For data that is decoded in blocks, such as Parquet: the bytes of them that a rank may hold.
  /// Data that fits is shuffled in full, and any other a few blocks at a time. By default 1 GiB,
  /// and a resumed run keeps its shuffle.
  std::optional<Count> shuffle_memory{};
};

/// As in BatchOptions.
struct ScanOptions {
  std::optional<Count> replica{};
  std::optional<Count> replicas{};
};

/// This rank's part of one global batch, which may be empty. Its spans last until the next batch of
/// its stream, and no other stream disturbs them. Any thread may read it.
class Batch {
 public:
  /// Both count from 0, over the whole stream.
  [[nodiscard]] std::int64_t epoch() const { return epoch_; }
  [[nodiscard]] std::int64_t step() const { return step_; }
  [[nodiscard]] bool ends_epoch() const { return ends_epoch_; }

  /// The samples on this rank, and in the global batch. An epoch's last batch may be short.
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] std::int64_t global_size() const { return global_size_; }

  /// Where this rank's samples are in the dataset.
  [[nodiscard]] std::span<const std::int64_t> indices() const;
  /// For each of them, the number of the mixture's part that it is from. Without a mixture, 0.
  [[nodiscard]] std::vector<std::int64_t> sources() const;

  /// This rank's samples of a column, end to end in the order of `indices`. Throws Refusal, listing
  /// the columns, if there is none of that name or its elements are not `T`, and Error if they
  /// cannot be read. A null is NaN among floats, and is refused in other types. Columns of files
  /// that one batch is asked for are read ahead for the next.
  template <Element T>
  [[nodiscard]] std::span<const T> column(std::string_view name) const {
    return as_elements<T>(column_bytes(name, detail::element_type_of<T>));
  }

  /// For a column of text, which is UTF-8, or of bytes: each sample's, or nothing for a null.
  [[nodiscard]] std::vector<std::optional<std::string_view>> texts(std::string_view name) const;

  /// For a column of numbers or of lists of numbers: each sample's, or nothing for a null.
  template <Element T>
  [[nodiscard]] std::vector<std::optional<std::span<const T>>> lists(std::string_view name) const {
    std::vector<std::optional<std::span<const T>>> all;
    for (const auto& bytes : list_bytes(name, detail::element_type_of<T>)) {
      all.emplace_back();
      if (bytes) all.back() = as_elements<T>(*bytes);
    }
    return all;
  }

  /// For a loop that fetches ahead: says that this batch has been trained on. Once it is called, a
  /// checkpoint holds the position after the last finished batch of the stream.
  void finish() const;

  /// This rank's micro-batches, in order. They share this batch's samples and copy none. Without
  /// `micro_size`, a part that is not empty is one micro-batch, with index 0.
  [[nodiscard]] std::vector<Batch> micro_batches() const;
  /// A micro-batch's number within the global batch, from 0. For a whole part, that of its first.
  [[nodiscard]] std::int64_t micro_index() const { return micro_index_; }

 private:
  friend class detail::Cursor;
  friend struct detail::DataAccess;

  Batch() = default;
  [[nodiscard]] std::span<const std::byte> column_bytes(std::string_view name,
                                                        ElementType type) const;
  [[nodiscard]] std::vector<std::optional<std::span<const std::byte>>> list_bytes(
      std::string_view name, ElementType type) const;

  template <Element T>
  static std::span<const T> as_elements(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  std::shared_ptr<detail::BatchData> samples_;
  std::shared_ptr<detail::StreamUse> use_;  ///< Null in a scan.
  detail::Replica replica_;
  std::int64_t first_ = 0;  ///< Where this begins in `samples_`.
  std::int64_t size_ = 0;
  std::int64_t micro_size_ = 0;
  std::int64_t micro_index_ = 0;
  std::int64_t epoch_ = 0;
  std::int64_t step_ = 0;
  std::int64_t global_size_ = 0;
  bool ends_epoch_ = false;
};

/// A single-pass range of batches, for one thread. A batch is handed out when its iterator is
/// dereferenced or moved past it; a later `begin` starts at the first that was not. An
/// iterator may outlive its stream, but neither may outlive the shard.
class BatchStream {
 public:
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    const Batch& operator*() const;
    const Batch* operator->() const { return &**this; }
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t end) const;

   private:
    friend class BatchStream;

    explicit Iterator(std::shared_ptr<detail::Cursor> cursor) : cursor_(std::move(cursor)) {}

    std::shared_ptr<detail::Cursor> cursor_;
  };

  [[nodiscard]] Iterator begin() const;
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

  /// Of a whole epoch. One in which `global_size` changed may have another number.
  [[nodiscard]] std::int64_t steps_per_epoch() const;

 private:
  friend class DatasetShard;
  friend struct detail::DataAccess;

  explicit BatchStream(std::shared_ptr<detail::Cursor> cursor) : cursor_(std::move(cursor)) {}

  std::shared_ptr<detail::Cursor> cursor_;
};

/// A sum or a mean over the samples of this batch or stream. It needs naming only in a program
/// whose streams differ in their replicas.
Reduced sum(double value, const Batch& over);
Reduced sum(double value, const BatchStream& over);
Reduced mean(double value, double weight, const Batch& over);
Reduced mean(double value, double weight, const BatchStream& over);

/// One rank's view of a dataset. Nothing here communicates: all ranks get the same number of
/// batches because they make the same calls. Ranks, or replicas, take consecutive parts of each
/// global batch, in their order, with no padding.
class DatasetShard {
 public:
  DatasetShard(const DatasetShard&) = delete;
  DatasetShard& operator=(const DatasetShard&) = delete;
  ~DatasetShard() = default;

  /// The training stream, over all epochs. It goes on from the shard's position, which every
  /// checkpoint stores, and may have nothing left after a resume. Throws Refusal for bad options,
  /// for a change to the order without `may_change_order`, and for a repeated call that has
  /// nothing left.
  [[nodiscard]] BatchStream batches(const BatchOptions& options);

  /// One sweep in the dataset's own order, for evaluation. It leaves the position alone.
  [[nodiscard]] BatchStream scan(Count global_size, const ScanOptions& options = {}) const;

  /// The number of samples in the whole dataset.
  [[nodiscard]] std::int64_t dataset_size() const;

  /// The extents of one sample of a column; none for a scalar. Throws Refusal for a wrong name.
  [[nodiscard]] std::vector<std::int64_t> sample_shape(std::string_view column) const;

 private:
  friend class detail::Shard;

  explicit DatasetShard(detail::Shard& shard) : shard_(&shard) {}

  detail::Shard* shard_;
};

}  // namespace baton
