#pragma once

#include <cstdint>

#include "lru_cache.hpp"

namespace baton::detail {

using BlockCache = LruCache<const void>;

/// About what the cache spends to keep track of one block.
inline constexpr std::int64_t kBlockEntryBytes = 256;

/// The decoded blocks of all tables. Shards reserve what their orders need beyond its own room.
inline BlockCache& block_cache() {
  // Never destroyed, since a table may last until the process ends.
  static auto* const cache = new BlockCache{std::int64_t{128} << 20};
  return *cache;
}

}  // namespace baton::detail
