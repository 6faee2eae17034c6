#pragma once

#include <baton/state.hpp>

#include "checkpoint/src/stored_checkpoint.hpp"
#include "core/src/place.hpp"

namespace baton::detail {

/// `Checkpoint::restore`, for the rank at `place`.
void restore(const StoredCheckpoint& checkpoint, const State& state, Place place);

}  // namespace baton::detail
