#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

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

/// A shuffle for data that is decoded in blocks. It cuts the dataset into equal stretches, the
/// strata, which take turns to give a sample. Each goes through its own blocks in a random order,
/// and shuffles each block. So one block of each stratum is in use at a time, and any batch draws
/// evenly from all over the dataset, however that is sorted. Its values are part of the format too.
class StratifiedPermutation {
 public:
  /// The last of `block_ends` is the dataset's size, which is at least `strata`. Time and memory
  /// go with their number.
  StratifiedPermutation(std::span<const std::int64_t> block_ends, std::int64_t strata,
                        std::uint64_t seed, std::int64_t epoch);

  [[nodiscard]] std::int64_t operator()(std::int64_t place) const;

 private:
  /// What a stratum has of a block.
  struct Piece {
    std::int64_t first_row;
    std::int64_t size;
    std::int64_t before = 0;  ///< The samples that the stratum gives before this piece's.
  };

  std::uint64_t salt_;
  std::int64_t epoch_;
  std::vector<std::vector<Piece>> turns_;  ///< For each turn, its stratum's, in the order of use.
};

}  // namespace baton::detail
