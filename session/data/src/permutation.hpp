#pragma once

#include <array>
#include <cstdint>

namespace baton::detail {

/// The shuffle of one epoch: a keyed bijection of [0, size), computed point by point.
///
/// Its values are part of the checkpoint format, and docs/reference/format.md specifies them. Never
/// change them: a stored position would then name other samples.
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

/// A shuffle that stays within a few blocks of neighbouring samples at a time. It lines the blocks
/// up in a random order, cuts that line into windows, and shuffles each window. Its values are part
/// of the format too.
class BlockPermutation {
 public:
  /// The blocks in a window. The last window also takes the samples that would not fill another.
  static constexpr std::int64_t kWindowBlocks = 32;

  /// Both sizes are at least 1.
  BlockPermutation(std::int64_t size, std::int64_t block_size, std::uint64_t seed,
                   std::int64_t epoch);

  [[nodiscard]] std::int64_t operator()(std::int64_t place) const;

 private:
  [[nodiscard]] std::int64_t place_in_line(std::int64_t place) const;

  std::int64_t size_;
  std::int64_t block_size_;
  std::int64_t epoch_;
  std::uint64_t window_seed_;
  Permutation whole_blocks_;
  std::int64_t short_block_start_;  ///< In the line. The dataset's last block may be short.
};

}  // namespace baton::detail
