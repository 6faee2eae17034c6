#pragma once

#include <baton/state.hpp>

#include <vector>

#include "checkpoint/snapshot/snapshot.hpp"
#include "save/save.hpp"
#include "session/channel/channel.hpp"

namespace baton::detail {

/// What every rank must know of the others' parts in a save.
struct SavePlan {
  bool has_rank_files = false;
  std::vector<int> relayed{};  ///< The ranks whose files go through rank 0.
};

/// Collective, once `save.rank_file` has its payloads. Rank 0 learns where every piece will be, and
/// gets the small ones for `save.state_file`. The run is refused if the ranks declare different
/// States, or slices that do not tile an array.
SavePlan agree_on_plan(Channel& channel, const State& state, const Snapshot& snapshot,
                       bool sees_storage, Save& save);

}  // namespace baton::detail
