#pragma once

#include <baton/state.hpp>

#include "checkpoint/storage/stored_checkpoint.hpp"
#include "core/place.hpp"

namespace baton::detail {

/// `Checkpoint::restore`, for the rank at `place`.
void restore(const StoredCheckpoint& checkpoint, const State& state, Place place);

}  // namespace baton::detail
