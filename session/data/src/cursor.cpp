#include "data/cursor.hpp"

#include <baton/error.hpp>

#include <algorithm>
#include <utility>

#include "batch_data.hpp"
#include "data/shard.hpp"
#include "sampler.hpp"

namespace baton {
namespace detail {
namespace {

// A stream reads ahead as far as both of these allow, and always one batch.
constexpr std::size_t kMostBatchesAhead = 8;
constexpr std::size_t kMostBytesAhead = std::size_t{64} << 20U;

}  // namespace

Cursor::Cursor(Shard& shard, Kind kind, SampleOrder order, Skips skips, std::int64_t end,
               Replica replica, std::int64_t micro_size)
    : shard_(&shard),
      kind_(kind),
      order_(std::move(order)),
      skips_(std::move(skips)),
      sampler_(std::make_unique<Sampler>(order_, *shard.dataset().table)),
      end_(end) {
  batch_.replica_ = replica;
  batch_.micro_size_ = micro_size;
}

Cursor::~Cursor() = default;

void Cursor::start() {
  is_handed_out_ = false;
  if (kind_ == Kind::training) shard_->begin_loop(end_);
  // A resume may have no batches left, and still report the totals of earlier ones.
  shard_->replica_log().note_batch(replica(), batch_.micro_size_ > 0);
}

std::int64_t Cursor::next_step() const {
  return kind_ == Kind::training ? shard_->next_step() : scanned_;
}

std::int64_t Cursor::steps_left() const { return std::max<std::int64_t>(end_ - next_step(), 0); }

bool Cursor::at_end() const { return !is_handed_out_ && steps_left() == 0; }

std::vector<std::int64_t> Cursor::indices_ahead(std::int64_t ahead) const {
  if (ahead < 0 || ahead >= steps_left()) throw Error("a stream of batches was read past its end");
  return indices(next_step() + ahead);
}

const Batch& Cursor::current() {
  if (is_handed_out_) return batch_;
  if (at_end()) throw Error("a stream of batches was read past its end");

  const std::int64_t step = kind_ == Kind::training ? shard_->take_step(order_, end_) : scanned_++;
  shard_->replica_log().note_batch(replica(), batch_.micro_size_ > 0);
  if (kind_ == Kind::scan) shard_->note_scanned();
  if (kind_ == Kind::training) batch_.use_ = shard_->use();
  const std::shared_ptr<BatchData> previous = std::exchange(batch_.samples_, take_data(step));
  shard_->keep_alive(kind_, batch_.samples_);

  const BatchPart own = part(step);
  batch_.size_ = own.size;
  batch_.micro_index_ = batch_.micro_size_ == 0 ? 0 : own.first / batch_.micro_size_;
  batch_.step_ = step;
  batch_.epoch_ = order_.locate(skips_.batch_of(step)).epoch;
  batch_.ends_epoch_ = ends_epoch(order_, skips_, step);
  batch_.global_size_ = order_.batch_size(skips_.batch_of(step));
  is_handed_out_ = true;

  if (previous && shard_->reads_ahead()) read_ahead(*previous);
  return batch_;
}

void Cursor::advance() {
  current();
  is_handed_out_ = false;
}

BatchPart Cursor::part(std::int64_t step) const {
  return part_of(order_.batch_size(skips_.batch_of(step)), batch_.micro_size_, replica());
}

std::vector<std::int64_t> Cursor::indices(std::int64_t step) const {
  return sampler_->indices(skips_.batch_of(step), part(step));
}

std::shared_ptr<BatchData> Cursor::make_data(std::int64_t step) const {
  return shard_->samples(indices(step));
}

std::shared_ptr<BatchData> Cursor::take_data(std::int64_t step) {
  // Another stream of the shard may have taken some steps.
  while (!upcoming_.empty() && upcoming_.front().step < step) upcoming_.pop_front();
  if (upcoming_.empty()) return make_data(step);
  std::shared_ptr<BatchData> samples = std::move(upcoming_.front().samples);
  upcoming_.pop_front();
  return samples;
}

void Cursor::read_ahead(const BatchData& previous) {
  const std::vector<std::size_t> columns = previous.requested_columns();
  if (columns.empty()) return;
  batch_.samples_->read_ahead(columns);

  const std::size_t sample_bytes = sizeof(std::int64_t) + previous.sample_bytes();
  const auto steps_left = static_cast<std::size_t>(end_ - batch_.step_ - 1);
  std::size_t bytes = 0;
  for (std::size_t ahead = 0; ahead < std::min(kMostBatchesAhead, steps_left); ++ahead) {
    const std::int64_t step = batch_.step_ + 1 + static_cast<std::int64_t>(ahead);
    bytes += static_cast<std::size_t>(part(step).size) * sample_bytes;
    if (ahead > 0 && bytes > kMostBytesAhead) break;
    if (ahead == upcoming_.size()) upcoming_.push_back({step, make_data(step)});
    upcoming_[ahead].samples->read_ahead(columns);
  }
}

}  // namespace detail

const Batch& BatchStream::Iterator::operator*() const { return cursor_->current(); }

BatchStream::Iterator& BatchStream::Iterator::operator++() {
  cursor_->advance();
  return *this;
}

bool BatchStream::Iterator::operator==(std::default_sentinel_t /*end*/) const {
  return cursor_->at_end();
}

BatchStream::Iterator BatchStream::begin() const {
  cursor_->start();
  return Iterator{cursor_};
}

std::int64_t BatchStream::steps_per_epoch() const { return cursor_->steps_per_epoch(); }

}  // namespace baton
