#include "checkpoint/snapshot/pending_copy.hpp"

#include <algorithm>

#include "checkpoint/snapshot/page_buffer.hpp"

namespace baton::detail {

void PendingCopy::add(ByteView from, std::byte* to) {
  constexpr std::size_t kChunk = std::size_t{1} << 20;
  for (std::size_t done = 0; done < from.size(); done += kChunk) {
    chunks_.push_back({from.subspan(done, std::min(kChunk, from.size() - done)), to + done});
  }
}

void PendingCopy::finish() noexcept {
  while (next_ < chunks_.size()) {
    const std::size_t own = next_++;
    if (own >= chunks_.size()) break;
    copy_past_cache(chunks_[own].from, chunks_[own].to);
    if (++done_ == chunks_.size()) done_.notify_all();
  }
  for (std::size_t seen = done_; seen < chunks_.size(); seen = done_) done_.wait(seen);
}

}  // namespace baton::detail
