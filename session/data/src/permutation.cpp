#include "data/permutation.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>

namespace baton::detail {
namespace {

constexpr std::uint64_t kGamma = 0x9E3779B97F4A7C15;

/// SplitMix64's output function.
std::uint64_t mix(std::uint64_t value) {
  value = (value ^ (value >> 30U)) * 0xBF58476D1CE4E5B9;
  value = (value ^ (value >> 27U)) * 0x94D049BB133111EB;
  return value ^ (value >> 31U);
}

/// Narrower halves would need many more rounds to make all orders equally likely.
unsigned bits_for(std::uint64_t size) {
  return std::max(6U, static_cast<unsigned>(std::bit_width(size - 1)));
}

std::uint64_t low_part(std::uint64_t value, unsigned bits) {
  return value & ((std::uint64_t{1} << bits) - 1);
}

}  // namespace

Permutation::Permutation(std::int64_t size, std::uint64_t seed, std::int64_t epoch)
    : size_(static_cast<std::uint64_t>(size)),
      low_bits_(bits_for(size_) / 2),
      high_bits_(bits_for(size_) - low_bits_) {
  std::uint64_t state = mix(mix(mix(seed + kGamma) + size_) + static_cast<std::uint64_t>(epoch));
  for (std::uint64_t& key : keys_) {
    state += kGamma;
    key = mix(state);
  }
}

std::int64_t Permutation::operator()(std::int64_t place) const {
  // Cycle walking: the cycle through `place` must come back into range.
  std::uint64_t value = scramble(static_cast<std::uint64_t>(place));
  while (value >= size_) value = scramble(value);
  return static_cast<std::int64_t>(value);
}

// A Feistel network. It adds where the textbook one has XOR, which reaches only even permutations.
std::uint64_t Permutation::scramble(std::uint64_t value) const {
  std::uint64_t high = value >> low_bits_;
  std::uint64_t low = low_part(value, low_bits_);
  for (std::size_t round = 0; round < keys_.size(); round += 2) {
    high = low_part(high + mix(keys_[round] + low), high_bits_);
    low = low_part(low + mix(keys_[round + 1] + high), low_bits_);
  }
  return (high << low_bits_) | low;
}

BlockPermutation::BlockPermutation(std::int64_t size, std::int64_t block_size, std::uint64_t seed,
                                   std::int64_t epoch)
    : size_(size),
      block_size_(std::min(block_size, size)),
      epoch_(epoch),
      window_seed_(mix(seed + kGamma)),
      whole_blocks_(size / block_size_, seed, epoch),
      short_block_start_(block_size_ *
                         Permutation{size / block_size_, window_seed_ - 1, epoch}(0)) {}

std::int64_t BlockPermutation::operator()(std::int64_t place) const {
  const std::int64_t short_size = size_ % block_size_;
  std::int64_t at = place_in_line(place);
  if (at >= short_block_start_) {
    if (at < short_block_start_ + short_size) return size_ - short_size + (at - short_block_start_);
    at -= short_size;
  }
  return (whole_blocks_(at / block_size_) * block_size_) + (at % block_size_);
}

std::int64_t BlockPermutation::place_in_line(std::int64_t place) const {
  const std::int64_t last = std::max<std::int64_t>((size_ / block_size_ / kWindowBlocks) - 1, 0);
  const std::int64_t window = std::min(place / block_size_ / kWindowBlocks, last);
  const std::int64_t start = window * kWindowBlocks * block_size_;
  const Permutation within{window == last ? size_ - start : kWindowBlocks * block_size_,
                           window_seed_ + static_cast<std::uint64_t>(window), epoch_};
  return start + within(place - start);
}

StratifiedPermutation::StratifiedPermutation(std::span<const std::int64_t> block_ends,
                                             std::int64_t strata, std::uint64_t seed,
                                             std::int64_t epoch)
    : salt_(mix(seed + kGamma)), epoch_(epoch), turns_(static_cast<std::size_t>(strata)) {
  const std::int64_t size = block_ends.back();
  const Permutation turn_of{strata, seed, epoch};
  std::int64_t row = 0;
  for (std::int64_t stratum = 0; stratum < strata; ++stratum) {
    const std::int64_t turn = turn_of(stratum);
    const std::int64_t end = row + (size / strata) + (turn < size % strata ? 1 : 0);
    std::vector<Piece> stored;
    for (; row < end; row += stored.back().size)
      stored.push_back({row, std::min(end, *std::ranges::upper_bound(block_ends, row)) - row});

    const Permutation piece_at{std::ssize(stored), salt_ - 1 - static_cast<std::uint64_t>(stratum),
                               epoch};
    std::int64_t before = 0;
    for (std::int64_t index = 0; index < std::ssize(stored); ++index) {
      const Piece& piece = stored[static_cast<std::size_t>(piece_at(index))];
      turns_[static_cast<std::size_t>(turn)].push_back({piece.first_row, piece.size, before});
      before += piece.size;
    }
  }
}

std::int64_t StratifiedPermutation::operator()(std::int64_t place) const {
  const std::vector<Piece>& pieces = turns_[static_cast<std::size_t>(place) % turns_.size()];
  const std::int64_t given = place / std::ssize(turns_);
  const Piece& piece = *std::prev(std::ranges::upper_bound(pieces, given, {}, &Piece::before));
  const Permutation within{piece.size, salt_ + static_cast<std::uint64_t>(piece.first_row), epoch_};
  return piece.first_row + within(given - piece.before);
}

}  // namespace baton::detail
