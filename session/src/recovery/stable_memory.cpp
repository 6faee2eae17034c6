#include "recovery/stable_memory.hpp"

#include <baton/copy_fence.hpp>

#include <algorithm>
#include <exception>
#include <future>
#include <utility>

#include "checkpoint/snapshot/pending_copy.hpp"
#include "core/log.hpp"
#include "session/attempt.hpp"

namespace baton {

void CopyFence::wait() noexcept {
  if (copy_) std::exchange(copy_, nullptr)->finish();
  if (memory_) memory_->let_change();
}

CopyFence::~CopyFence() {
  if (copy_) copy_->finish();
  if (!memory_) return;
  // To some libraries a dead rank is an exception, and this is the last moment that the arrays
  // live.
  if (std::uncaught_exceptions() > 0) memory_->rescue();
  memory_->end();
}

namespace detail {

std::optional<int> NodeRanks::find_dead() const {
  const auto dead = std::ranges::find_if(
      node.ranks, [this](int other) { return other != rank && folder->has_died(other); });
  return dead == node.ranks.end() ? std::nullopt : std::optional{*dead};
}

void NodeRanks::check() const {
  if (find_dead()) Attempt::lose_rank();
}

void StableMemory::compare(const std::vector<std::uint64_t>& samples) {
  const auto changed = std::ranges::mismatch(samples_, samples).in1;
  restless_marks_ = changed == samples_.end() ? 0 : restless_marks_ + 1;
  if (restless_marks_ >= 2)
    restless_array_ = arrays_.at(static_cast<std::size_t>(changed - samples_.begin())).piece.name;
}

void StableMemory::settle(const PartLabel& label, const std::vector<PartItem>& arrays,
                          std::vector<std::uint64_t> samples,
                          const std::function<void()>& write_mark) {
  const std::scoped_lock lock{mutex_};
  const bool was_stable = std::exchange(is_stable_, false);
  if (was_stable && basis_ == Basis::promise) compare(samples);
  const bool goes_on = was_stable && label.fingerprint == label_.fingerprint;
  const std::int64_t first_mark = goes_on ? label_.first_mark : label.first_mark;
  write_mark();
  label_ = label;
  label_.kind = PartKind::shared;
  label_.first_mark = first_mark;
  arrays_ = arrays;
  samples_ = std::move(samples);
  is_stable_ = !has_ended_;
}

void StableMemory::let_change() noexcept {
  if (has_ended()) return;
  ranks_.check();  // The last chance for this step.
  const std::scoped_lock lock{mutex_};
  ++waits_;
  // With no promise, the arrays may have moved since.
  if (std::exchange(is_stable_, false) && basis_ == Basis::promise) compare(samples_of(arrays_));
}

void StableMemory::end() noexcept {
  const std::scoped_lock lock{mutex_};
  has_ended_ = true;
  is_stable_ = false;
}

void StableMemory::set_slot(char slot) {
  const std::scoped_lock lock{mutex_};
  slot_ = slot;
}

bool StableMemory::has_ended() const {
  const std::scoped_lock lock{mutex_};
  return has_ended_;
}

std::int64_t StableMemory::waits() const {
  const std::scoped_lock lock{mutex_};
  return waits_;
}

std::string StableMemory::restless_array() const {
  const std::scoped_lock lock{mutex_};
  return restless_array_;
}

/// The last that every rank of the node has written, dead or not. No later one can be complete.
std::int64_t StableMemory::last_mark_of_all() const {
  std::int64_t last = label_.last_mark;
  for (const int rank : ranks_.node.ranks) {
    std::int64_t own = 0;
    for (const char slot : {'0', '1'}) {
      const Path file = ranks_.folder->path() / part_name(PartKind::common, rank, slot);
      const auto head = exists(file) ? read_part_head(file) : std::nullopt;
      if (head && head->label.token == label_.token) own = std::max(own, head->label.last_mark);
    }
    last = std::min(last, own);
  }
  return last;
}

void StableMemory::write_shares(std::int64_t mark) const {
  const Stillness stillness{[this] { return samples_of(arrays_) == samples_; },
                            basis_ == Basis::guess};
  const auto write = [&, mark](int share) {
    PartLabel label = label_;
    label.number = share;
    write_share(*ranks_.folder, label, mark, slot_, arrays_, stillness);
  };
  // Other survivors are likely to be writing their own.
  std::vector<std::future<void>> first;
  for (int share = 0; share < label_.shares; ++share) {
    if (ranks_.has_share(share) || ranks_.folder->has_died(ranks_.writer_of(share)))
      first.push_back(std::async(std::launch::async, write, share));
  }
  for (auto& writer : first) writer.wait();
  for (int share = 0; share < label_.shares; ++share) write(share);
}

void StableMemory::rescue() noexcept {
  const std::scoped_lock lock{mutex_};
  if (!is_stable_ || (basis_ == Basis::promise && waits_ == 0) || restless_marks_ > 0) return;
  try {
    const std::int64_t mark = last_mark_of_all();
    if (mark >= label_.first_mark && samples_of(arrays_) == samples_) write_shares(mark);
  } catch (const std::exception& error) {
    log(LogLevel::warning, "cannot rescue iteration {}: {}", label_.moment.iteration, error.what());
  }
}

}  // namespace detail
}  // namespace baton
