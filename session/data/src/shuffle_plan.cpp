#include "shuffle_plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <vector>

#include "core/checksum.hpp"

namespace baton::detail {
namespace {

constexpr std::int64_t kDefaultBudget = std::int64_t{1} << 30;
constexpr std::int64_t kMostStrata = 256;
/// Fewer would mix too little, so large blocks may take this much whatever the budget.
constexpr std::int64_t kFewestStrata = 8;
constexpr std::int64_t kMostForFewest = std::int64_t{4} << 30;

/// The blocks of a table or of a mixture's part, and what that may take of the limits.
struct Allowance {
  Blocks blocks;
  std::int64_t budget = 0;
  std::int64_t sharers = 1;

  [[nodiscard]] bool fits() const { return blocks.bytes <= budget; }
  /// A stratum holds two blocks as it passes from one to the next.
  [[nodiscard]] std::int64_t stratum_bytes() const { return 2 * blocks.largest; }
  [[nodiscard]] std::uint64_t layout() const {
    return checksum(std::as_bytes(std::span{blocks.ends}));
  }

  [[nodiscard]] Strata strata() const {
    if (fits()) return {};
    const std::int64_t count = std::ssize(blocks.ends);
    // Where two strata meet, a block is decoded for both.
    const std::int64_t wanted = std::min({budget / stratum_bytes(), count / 4, kMostStrata});
    const std::int64_t fewest = std::min(kFewestStrata, kMostForFewest / stratum_bytes()) / sharers;
    const std::int64_t chosen = std::clamp<std::int64_t>(std::max(wanted, fewest), 1, count);
    return {static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(chosen))),
            layout()};
  }
};

/// Parts that fit an even share of the budget leave the rest of it to the others.
std::vector<Allowance> allowances(const Table& table, std::optional<std::int64_t> budget) {
  std::vector<Allowance> all;
  if (table.mixture().empty()) all.push_back({table.blocks()});
  for (const MixedTable& part : table.mixture()) all.push_back({part.table->blocks()});
  std::vector<Allowance*> by_size;
  by_size.reserve(all.size());
  for (Allowance& one : all) by_size.push_back(&one);
  std::ranges::stable_sort(by_size, {}, [](const Allowance* one) { return one->blocks.bytes; });

  std::int64_t left = budget.value_or(kDefaultBudget);
  std::int64_t sharers = std::ssize(all);
  for (Allowance* const one : by_size) {
    one->budget = left / sharers;
    one->sharers = sharers;
    if (!one->fits()) continue;
    left -= one->blocks.bytes;
    --sharers;
  }
  return all;
}

Strata strata_for(const Allowance& allowance, const Strata* stored) {
  const bool stays =
      stored != nullptr && (stored->count == 0 || stored->layout == allowance.layout());
  return stays ? *stored : allowance.strata();
}

}  // namespace

void plan_shuffle(SampleOrder& order, const Table& table, std::optional<std::int64_t> budget,
                  const SampleOrder* stored) {
  for (const MixedTable& part : table.mixture())
    order.parts.push_back({part.name, part.table->size(), std::llround(part.share * kWholeWeight)});
  if (!order.shuffle || order.block_size > 0) return;

  const std::vector<Allowance> all = allowances(table, budget);
  const SampleOrder none{.size = 0};
  const SampleOrder& kept =
      stored != nullptr && stored->shuffle && stored->block_size == 0 && !budget ? *stored : none;
  if (order.parts.empty())
    order.strata = strata_for(all.front(), kept.size == order.size ? &kept.strata : nullptr);
  for (std::size_t index = 0; index < order.parts.size(); ++index) {
    MixedPart& part = order.parts[index];
    const auto old = std::ranges::find(kept.parts, part.name, &MixedPart::name);
    const bool is_same = old != kept.parts.end() && old->size == part.size;
    part.strata = strata_for(all[index], is_same ? &old->strata : nullptr);
  }
}

std::int64_t bytes_to_hold(const SampleOrder& order, const Table& table,
                           std::optional<std::int64_t> budget, std::int64_t own_size) {
  const std::vector<Allowance> all = allowances(table, budget);
  // The edges of a rank's part of the batch move by a few samples from step to step.
  const double share = (static_cast<double>(own_size) + (4.0 * static_cast<double>(all.size()))) /
                       static_cast<double>(order.global_size);
  std::int64_t total = 0;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Allowance& one = all[index];
    const std::int64_t strata =
        (order.parts.empty() ? order.strata : order.parts[index].strata).count;
    const auto own_strata =
        static_cast<std::int64_t>(std::min(share, 1.0) * static_cast<double>(strata)) + 3;
    std::int64_t bytes = std::clamp<std::int64_t>(strata, 1, own_strata) * one.stratum_bytes();
    if (strata == 0 && (one.fits() || order.shuffle)) bytes = std::max(bytes, one.budget);
    total += std::min({bytes, one.blocks.bytes, std::max(one.budget, kMostForFewest)});
  }
  return total;
}

}  // namespace baton::detail
