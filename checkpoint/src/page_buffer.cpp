#include "checkpoint/src/page_buffer.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>

namespace baton::detail {

std::span<std::byte> PageBuffer::take(std::int64_t size) {
  constexpr std::int64_t kHugePage = std::int64_t{2} << 20;
  if (size > std::ssize(mapping_)) {
    release();
    // Spare room costs nothing until it is touched, and lets a state grow a little in place.
    const auto capacity = static_cast<std::size_t>(round_up(size + (size / 16), kHugePage));
    void* start =
        ::mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
      throw Error(fmt::format("there is no memory for a checkpoint buffer of {} bytes", size));
    }
    if (size >= kHugePage) ::madvise(start, capacity, MADV_HUGEPAGE);
    // After a fork, as data loaders do, every page would be copied again at its next write.
    ::madvise(start, capacity, MADV_DONTFORK);
    mapping_ = {static_cast<std::byte*>(start), capacity};
  }
  return mapping_.first(static_cast<std::size_t>(size));
}

void PageBuffer::release() {
  if (!mapping_.empty()) ::munmap(mapping_.data(), mapping_.size());
  mapping_ = {};
}

void copy_past_cache(ByteView from, std::byte* to) {
#ifdef __SSE2__
  // NOLINTBEGIN(portability-simd-intrinsics): the standard library has no streaming store
  constexpr std::size_t kLine = 64;
  for (; from.size() >= kLine; from = from.subspan(kLine), to += kLine) {
    const auto* source = reinterpret_cast<const __m128i*>(from.data());
    auto* target = reinterpret_cast<__m128i*>(to);
    for (std::size_t i = 0; i < kLine / sizeof(__m128i); ++i) {
      _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
    }
  }
  _mm_sfence();
  // NOLINTEND(portability-simd-intrinsics)
#endif
  std::ranges::copy(from, to);
}

}  // namespace baton::detail
