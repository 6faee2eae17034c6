#pragma once

#include <cstdint>
#include <memory>

#include "core/file_system.hpp"

struct XXH3_state_s;

namespace baton::detail {

/// XXH3, 64 bits, seed 0. Any thread may call it, and it cannot fail.
std::uint64_t checksum(ByteView bytes);

/// The same checksum, of bytes that arrive in pieces. For one thread at a time. Copies share a
/// state.
class Checksummer {
 public:
  Checksummer();

  void add(ByteView bytes);
  /// The checksum of what was added since the last call.
  std::uint64_t finish();

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

}  // namespace baton::detail
