#pragma once

#include <baton/checkpoint_config.hpp>

#include <algorithm>
#include <utility>

namespace baton::detail {

/// How often a follower that has caught up looks at the journal.
inline constexpr Seconds kFollowInterval{2};

/// The pauses between tries of a tracker that fails: from a second, doubling, up to a minute.
class TrackerBackOff {
 public:
  Seconds next() { return std::exchange(pause_, std::min(2 * pause_, Seconds{60})); }
  void reset() { *this = {}; }

 private:
  Seconds pause_{1};
};

}  // namespace baton::detail
