#pragma once

#include <baton/state.hpp>

#include <cstdint>
#include <vector>

#include "checkpoint/snapshot/snapshot.hpp"

namespace baton::detail {

/// What the ranks compare at a save.
struct SharedChecksums {
  std::uint64_t declarations = 0;
  /// For each entry but the per-rank ones, in the order of their names. 0 if it is not compared.
  std::vector<std::uint64_t> replicas{};
};

/// Save 0 of an attempt covers every byte. A later one covers the first small entries, and a sample
/// of the rest that changes with `save_number`.
///
/// For the training thread, after `snapshot` was taken of `state`. It runs the program's callbacks
/// for values that the snapshot lacks, and throws what they throw.
SharedChecksums shared_checksums(const State& state, const Snapshot& snapshot,
                                 std::uint64_t save_number);

}  // namespace baton::detail
