#pragma once

#include <cstdint>
#include <string>

namespace baton::detail {

/// Which recovery points belong to a trial's line of history. The trial tells it from its record,
/// its journal and its checkpoints, and the ranks look for such points on their nodes.
struct Lineage {
  std::string token{};           ///< On those that the last attempt made. Empty after a rewind.
  std::string start_point{};     ///< The name of the one that it started from, if any.
  bool is_start_bad = false;     ///< Two attempts in a row have failed from that one.
  std::int64_t reached = 0;      ///< The journal is whole up to this iteration.
  std::int64_t checkpoint = -1;  ///< The iteration of the trial's newest, if it has any.
};

}  // namespace baton::detail
