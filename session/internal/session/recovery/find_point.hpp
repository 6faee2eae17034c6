#pragma once

#include <functional>
#include <memory>
#include <string>

#include "checkpoint/lineage.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "session/channel/channel.hpp"
#include "session/recovery/node_folder.hpp"

namespace baton::detail {

struct FoundPoint {
  /// It reads like a checkpoint, in this node's folder, and is verified. Null if there is none.
  std::shared_ptr<const StoredCheckpoint> checkpoint{};
  char slot = 'b';           ///< The next point goes into the other.
  double unsaved_since = 0;  ///< The time of the last save before it.
};

/// On rank 0: takes the point with this name, which was made at that time, and completes its
/// summary.
using AdoptPoint = std::function<void(const std::string& name, double time, Summary& summary)>;

/// Collective. Finds the newest good point of rank 0's `lineage` in the nodes' folders, and brings
/// each node the parts that its ranks will read. All other points become void. Trouble with a point
/// only warns.
FoundPoint find_point(Channel& channel, const NodeFolder& folder, const Lineage& lineage,
                      const AdoptPoint& adopt);

}  // namespace baton::detail
