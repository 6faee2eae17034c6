#pragma once

// On several hosts, what only one rank has also goes to a partner on the next host. Every host has
// the shared parts of its own.

#include <vector>

#include "session/channel/channel.hpp"
#include "session/recovery/node_folder.hpp"

namespace baton::detail {

/// The ranks whose copies `rank` keeps. None on one host.
std::vector<int> partners_kept_by(const Roster& roster, int rank);

/// Collective. Swaps the common and own parts in this slot. If a file fails, it throws once the
/// exchange is over.
void copy_to_partners(Channel& channel, const NodeFolder& folder, char slot);

}  // namespace baton::detail
