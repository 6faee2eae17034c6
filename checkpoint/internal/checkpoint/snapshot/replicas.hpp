#pragma once

#include <baton/state.hpp>

#include <cstdint>
#include <vector>

#include "checkpoint/snapshot/snapshot.hpp"

namespace baton::detail {

/// A checksum for each entry of `state` but the per-rank ones, in the order of their names. It is 0
/// for one that is not compared. Save 0 of an attempt covers every byte. A later one covers small
/// entries, and a sample of the large that changes with `save_number`.
///
/// For the training thread, after `snapshot` was taken of `state`. It runs the program's callbacks
/// for values that the snapshot lacks, and throws what they throw.
std::vector<std::uint64_t> replica_checksums(const State& state, const Snapshot& snapshot,
                                             std::uint64_t save_number);

}  // namespace baton::detail
