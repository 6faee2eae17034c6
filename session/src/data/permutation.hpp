#pragma once

#include <array>
#include <cstdint>

namespace baton::detail {

/// The shuffle of one epoch: a keyed bijection of [0, size), computed point by point.
///
/// Its values are part of the checkpoint format, and docs/data.md specifies them. Never change
/// them: a stored position would then name other samples.
class Permutation {
 public:
  /// `size` is at least 1.
  Permutation(std::int64_t size, std::uint64_t seed, std::int64_t epoch);

  /// The sample at a place in the epoch, which is less than `size`.
  [[nodiscard]] std::int64_t operator()(std::int64_t place) const;

 private:
  [[nodiscard]] std::uint64_t scramble(std::uint64_t value) const;

  std::uint64_t size_;
  unsigned low_bits_;
  unsigned high_bits_;
  std::array<std::uint64_t, 12> keys_{};  ///< One for each round.
};

}  // namespace baton::detail
