#include "core/checksum.hpp"

#ifdef BATON_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

#include <array>
#include <new>

namespace baton::detail {
namespace {

/// xxHash picks its vector unit at the first long input, in a way that is not thread-safe.
void choose_vector_unit() {
  [[maybe_unused]] static const std::uint64_t once = [] {
    const std::array<std::byte, 1024> input{};
    return XXH3_64bits(input.data(), input.size());
  }();
}

}  // namespace

std::uint64_t checksum(ByteView bytes) {
  choose_vector_unit();
  return XXH3_64bits(bytes.data(), bytes.size());
}

Checksummer::Checksummer() : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  choose_vector_unit();
  XXH3_64bits_reset(state_.get());
}

void Checksummer::add(ByteView bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

std::uint64_t Checksummer::finish() {
  const std::uint64_t result = XXH3_64bits_digest(state_.get());
  XXH3_64bits_reset(state_.get());
  return result;
}

}  // namespace baton::detail
