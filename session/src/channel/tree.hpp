#pragma once

#include <cstdint>
#include <vector>

#include "core/process.hpp"

namespace baton::detail {

/// A rank's neighbours in the tree over which ranks meet. Each subtree is a run of consecutive
/// ranks, so folding in the children in order goes by rank, and rank 0 has about 3 log4(N)
/// children.
struct Tree {
  int parent = -1;
  std::vector<int> children{};

  static Tree around(Place place) {
    constexpr std::int64_t kRadix = 4;
    Tree tree;
    for (std::int64_t stride = 1; stride < place.world_size; stride *= kRadix) {
      if (const std::int64_t past = place.rank % (stride * kRadix); past != 0) {
        tree.parent = static_cast<int>(place.rank - past);
        break;
      }
      for (std::int64_t i = 1; i < kRadix && place.rank + (i * stride) < place.world_size; ++i) {
        tree.children.push_back(static_cast<int>(place.rank + (i * stride)));
      }
    }
    return tree;
  }
};

}  // namespace baton::detail
