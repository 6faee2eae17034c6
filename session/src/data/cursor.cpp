#include "session/src/data/cursor.hpp"

#include <baton/error.hpp>

#include "session/src/data/samples.hpp"
#include "session/src/data/shard.hpp"

namespace baton {
namespace detail {

void Cursor::start() {
  is_handed_out_ = false;
  if (kind_ == Kind::training) shard_->note_loop();
}

bool Cursor::at_end() const {
  return !is_handed_out_ && (kind_ == Kind::training ? shard_->next_step() : scanned_) >= end_;
}

const Batch& Cursor::current() {
  if (is_handed_out_) return batch_;
  if (at_end()) throw Error("a stream of batches was read past its end");

  const std::int64_t step = kind_ == Kind::training ? shard_->take_step(order_) : scanned_++;
  const std::int64_t micro_size = batch_.micro_size_;
  const Part part = part_of(order_.batch_size(step), micro_size, shard_->place());
  batch_.samples_ = shard_->fetch(kind_, order_.indices(step, part));
  batch_.size_ = part.size;
  batch_.micro_index_ = micro_size == 0 ? 0 : part.first / micro_size;
  batch_.step_ = step;
  batch_.epoch_ = step / steps_per_epoch();
  batch_.ends_epoch_ = (step + 1) % steps_per_epoch() == 0;
  batch_.global_size_ = order_.batch_size(step);
  is_handed_out_ = true;
  return batch_;
}

void Cursor::advance() {
  current();
  is_handed_out_ = false;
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
