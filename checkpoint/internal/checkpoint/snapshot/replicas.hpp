#pragma once

#include <baton/state.hpp>

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/snapshot/snapshot.hpp"

namespace baton::detail {

/// Of a two-thousandth of the bytes, which are at least 256. The number chooses which.
std::uint64_t checksum_of_sample(ByteView bytes, std::uint64_t save_number);

/// What the ranks compare at a save. Save 0 of an attempt covers every byte. A later one covers the
/// first small entries, and a sample of the rest that changes with the save's number.
///
/// For the training thread. The State must outlive it.
class SharedChecksums {
 public:
  SharedChecksums() = default;
  /// Comes before the snapshot is taken, which sweeps the entries out of the cache.
  SharedChecksums(const State& state, const Snapshot& snapshot, std::uint64_t save_number);

  /// Adds the values behind callbacks, once the snapshot is taken. It runs the callbacks for those
  /// that the snapshot lacks, and throws what they throw.
  void finish(const Snapshot& snapshot);

  [[nodiscard]] std::uint64_t declarations() const { return declarations_; }
  /// For each entry but the per-rank ones, in the order of their names. 0 if it is not compared.
  [[nodiscard]] const std::vector<std::uint64_t>& replicas() const { return replicas_; }

 private:
  struct Fetch {
    std::size_t index;
    const std::string* name;
    const Binding* binding;
    bool is_whole;
  };

  [[nodiscard]] std::uint64_t sum_of(ByteView bytes, bool is_whole) const;

  std::uint64_t save_number_ = 0;
  std::uint64_t declarations_ = 0;
  std::vector<std::uint64_t> replicas_;
  std::vector<Fetch> fetches_;
};

}  // namespace baton::detail
