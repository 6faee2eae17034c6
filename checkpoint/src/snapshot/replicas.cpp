#include "checkpoint/snapshot/replicas.hpp"

#include <algorithm>
#include <optional>

#include "checkpoint/state/entry_errors.hpp"
#include "checkpoint/state/state.hpp"
#include "core/checksum.hpp"
#include "core/heartbeat.hpp"

namespace baton::detail {
namespace {

// In bytes. They keep the comparison to a small part of the copy's time.
constexpr std::size_t kSmallEntry = std::size_t{64} << 10;
constexpr std::size_t kAllSmallEntries = std::size_t{1} << 20;
constexpr std::size_t kSampleWindow = 256;
constexpr std::size_t kWindowEvery = std::size_t{512} << 10;
/// Large values behind callbacks must be fetched whole, and each of many small ones costs a miss of
/// the cache. So those take turns.
constexpr std::uint64_t kTurns = 16;

std::size_t array_size(const Binding& binding) {
  return static_cast<std::size_t>(binding.encode ? 0 : count_of(binding) * size_of(binding.type));
}

class ReplicaReader {
 public:
  explicit ReplicaReader(const Snapshot& snapshot) : copied_(snapshot.for_state_file()) {}

  /// Names must come in order. The bytes last until the next call.
  ByteView bytes(const std::string& name, const Binding& binding) {
    const auto is_it = [&](const Payload& payload) { return payload.piece.name == name; };
    const auto is_before = [&](const Payload& payload) { return payload.piece.name < name; };
    while (!copied_.empty() && is_before(copied_.front())) copied_ = copied_.subspan(1);
    if (!copied_.empty() && is_it(copied_.front())) return copied_.front().bytes;
    ByteView fetched;
    naming_entry("save", name, [&] {
      if (binding.encode) {
        text_ = binding.encode();
        fetched = bytes_of(text_);
      } else {
        const auto into = buffer_.take(count_of(binding) * size_of(binding.type));
        binding.copy_out(into);
        fetched = into;
      }
    });
    return fetched;
  }

 private:
  std::span<const Payload> copied_;
  std::string text_;
  PageBuffer buffer_;
};

}  // namespace

std::uint64_t checksum_of_sample(ByteView bytes, std::uint64_t save_number) {
  const std::size_t windows = (bytes.size() / kWindowEvery) + 1;
  const std::size_t stride = bytes.size() / windows;
  const std::size_t shift =
      (save_number * 0x9E3779B97F4A7C15 >> 16U) % (stride - kSampleWindow + 1);
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < windows; ++i) {
    sum = (sum * 3) + checksum(bytes.subspan((i * stride) + shift, kSampleWindow));
  }
  return sum;
}

SharedChecksums::SharedChecksums(const State& state, const Snapshot& snapshot,
                                 std::uint64_t save_number)
    : save_number_(save_number) {
  std::size_t room = kAllSmallEntries;
  const auto visit = [&](const std::string& name, const StateEntry& entry) {
    const Binding& binding = entry.binding;
    const std::size_t index = replicas_.size();
    replicas_.push_back(0);
    // The padding of a long double holds anything.
    if (entry.sharing != Sharing::replicated || binding.is_rank_zeros || snapshot.differs(name) ||
        binding.type == ElementType::long_double) {
      return;
    }
    const std::size_t size = array_size(binding);
    const bool is_small = size <= kSampleWindow || size <= std::min(kSmallEntry, room);
    if (is_small) room -= std::min(size, room);
    const bool is_whole = is_small || save_number == 0;
    const bool takes_turns = !is_whole && (!binding.memory || size <= kSmallEntry);
    if (takes_turns && (index + save_number) % kTurns != 0) return;
    if (binding.memory) {
      replicas_.back() = sum_of(binding.memory(), is_whole);
    } else {
      fetches_.push_back({index, &name, &binding, is_whole});
    }
  };
  const auto walk = [&] { declarations_ = digest_of_shared_declarations(state, visit); };
  if (save_number == 0) {
    without_heartbeat(walk);
  } else {
    walk();
  }
}

void SharedChecksums::finish(const Snapshot& snapshot) {
  if (fetches_.empty()) return;
  without_heartbeat([&] {
    ReplicaReader reader{snapshot};
    for (const auto& [index, name, binding, is_whole] : fetches_) {
      replicas_[index] = sum_of(reader.bytes(*name, *binding), is_whole);
    }
  });
}

std::uint64_t SharedChecksums::sum_of(ByteView bytes, bool is_whole) const {
  return is_whole ? checksum(bytes) : checksum_of_sample(bytes, save_number_);
}

}  // namespace baton::detail
