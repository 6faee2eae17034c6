#pragma once

#include "checkpoint/state/restore_ledger.hpp"
#include "session/channel/channel.hpp"
#include "session/run_context.hpp"

namespace baton::detail {

/// Collective, before the first save of an attempt that starts from a State's checkpoint. Refuses
/// the run if the save would drop a stored entry that no rank has restored or discarded. A branch
/// drops nothing from its source, so it need only have used some of it.
void refuse_dropped_entries(Channel& channel, const RunContext& run, const RestoreLedger& ledger);

}  // namespace baton::detail
