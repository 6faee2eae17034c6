#pragma once

#include <baton/dataset_shard.hpp>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "data/sample_order.hpp"

namespace baton::detail {

class Sampler;

/// The state behind a BatchStream. A training stream counts its steps in the shard's position, and
/// a scan counts its own. Its stream and iterators share it, and one thread at a time calls it.
/// A read that fails throws when its column is asked for; the step then counts as handed out.
class Cursor {
 public:
  enum class Kind : std::uint8_t { training, scan };

  /// The stream ends before step `end`. The shard must outlive this.
  Cursor(Shard& shard, Kind kind, SampleOrder order, Skips skips, std::int64_t end, Replica replica,
         std::int64_t micro_size = 0);
  ~Cursor();

  [[nodiscard]] const Shard& shard() const { return *shard_; }
  [[nodiscard]] Replica replica() const { return batch_.replica_; }
  [[nodiscard]] std::int64_t steps_per_epoch() const { return order_.steps_per_epoch(); }

  /// A loop begins, at the first batch that has not been handed out.
  void start();
  [[nodiscard]] bool at_end() const;
  /// Hands the batch out, if this is the first look at it.
  const Batch& current();
  void advance();

  /// The step of the first batch that has yet to be handed out.
  [[nodiscard]] std::int64_t next_step() const;
  /// The batches that have yet to be handed out.
  [[nodiscard]] std::int64_t steps_left() const;
  /// This rank's samples in one of those, from 0. It moves nothing.
  [[nodiscard]] std::vector<std::int64_t> indices_ahead(std::int64_t ahead) const;

 private:
  struct Upcoming {
    std::int64_t step;
    std::shared_ptr<BatchData> samples;
  };

  [[nodiscard]] BatchPart part(std::int64_t step) const;
  [[nodiscard]] std::vector<std::int64_t> indices(std::int64_t step) const;
  [[nodiscard]] std::shared_ptr<BatchData> make_data(std::int64_t step) const;
  /// The samples of a step, with whatever has been read ahead for it.
  std::shared_ptr<BatchData> take_data(std::int64_t step);
  /// Has the columns that `previous` was asked for read for the current batch and the next few.
  void read_ahead(const BatchData& previous);

  Shard* shard_;
  Kind kind_;
  SampleOrder order_;
  Skips skips_;
  std::unique_ptr<Sampler> sampler_;
  std::int64_t end_;
  std::int64_t scanned_ = 0;
  Batch batch_;
  bool is_handed_out_ = false;
  std::deque<Upcoming> upcoming_;  ///< Consecutive steps. Dropping one calls off its reads.
};

}  // namespace baton::detail
