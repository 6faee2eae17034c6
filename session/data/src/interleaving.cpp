#include "interleaving.hpp"

namespace baton::detail {

Interleaving::Interleaving(std::span<const MixedPart> parts) {
  for (const MixedPart& part : parts) weight_before_.push_back(weight_before_.back() + part.weight);
}

Interleaving::Draw Interleaving::operator()(std::int64_t draw) const {
  std::size_t begin = 0;
  for (std::size_t end = weight_before_.size() - 1; end - begin > 1;) {
    const std::int64_t first = in_first_half(begin, end, draw);
    const bool is_first = in_first_half(begin, end, draw + 1) > first;
    (is_first ? end : begin) = (begin + end) / 2;
    draw = is_first ? first : draw - first;
  }
  return {begin, draw};
}

std::int64_t Interleaving::count(std::size_t part, std::int64_t draws) const {
  std::size_t begin = 0;
  for (std::size_t end = weight_before_.size() - 1; end - begin > 1 && draws > 0;) {
    const std::int64_t first = in_first_half(begin, end, draws);
    const bool is_first = part < (begin + end) / 2;
    (is_first ? end : begin) = (begin + end) / 2;
    draws = is_first ? first : draws - first;
  }
  return draws;
}

std::int64_t Interleaving::in_first_half(std::size_t begin, std::size_t end,
                                         std::int64_t draws) const {
  const __int128_t half = weight_before_[(begin + end) / 2] - weight_before_[begin];
  const std::int64_t whole = weight_before_[end] - weight_before_[begin];
  return static_cast<std::int64_t>(((draws * half) + (whole / 2)) / whole);
}

}  // namespace baton::detail
