#pragma once

#include <baton/metrics.hpp>

#include <string>
#include <vector>

// Combining the metrics of several ranks. It neither communicates nor keeps state, so any thread
// may call it.
namespace baton::detail {

/// Reduces two values of one kind. One with a weight of 0 is left out.
Reduced combine(const Reduced& a, const Reduced& b);

std::vector<std::string> keys_of(const Metrics& metrics);

/// Only the entries that are reduced over ranks.
Metrics reduced_entries(const Metrics& metrics);

/// Folds another rank's reduced entries into `ours`, whose plain values stay. Throws Refusal,
/// naming both ranks, unless they reduce the same keys in the same way. `ours` is then partly
/// merged.
void merge_reduced(Metrics& ours, int our_rank, const Metrics& theirs, int their_rank);

/// Turns each reduced entry into the plain number that it has come to.
Metrics resolve(Metrics metrics);

}  // namespace baton::detail
