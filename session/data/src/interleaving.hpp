#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "data/sample_order.hpp"

namespace baton::detail {

/// Which part of a mixture gives each sample. The draws are shared between the two halves of the
/// parts as evenly as whole numbers allow, and so on within each half. That needs no history, so
/// any draw is found at once. Its values are part of the checkpoint format.
class Interleaving {
 public:
  struct Draw {
    std::size_t part;
    std::int64_t number;  ///< The part's draws before this one.
  };

  /// Some weight is positive.
  explicit Interleaving(std::span<const MixedPart> parts);

  [[nodiscard]] Draw operator()(std::int64_t draw) const;
  /// How many of the first `draws` a part has.
  [[nodiscard]] std::int64_t count(std::size_t part, std::int64_t draws) const;

 private:
  /// Of the draws among the parts from `begin` up to `end`, those of the first half.
  [[nodiscard]] std::int64_t in_first_half(std::size_t begin, std::size_t end,
                                           std::int64_t draws) const;

  std::vector<std::int64_t> weight_before_{0};
};

}  // namespace baton::detail
