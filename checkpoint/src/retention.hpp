#pragma once

#include <baton/checkpoint_config.hpp>

#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <vector>

// What to keep. Everything here is pure: the same candidates give the same answer, in any order.
namespace baton::detail {

struct Candidate {
  std::int64_t iteration = 0;
  double score = 0;  ///< NaN if it has none.
};

using Iterations = std::set<std::int64_t>;
using KeepRule = std::function<Iterations(std::span<const Candidate>)>;

/// Iterations, best first. NaN ranks below every number, and a tie goes to the later.
std::vector<std::int64_t> rank_candidates(std::span<const Candidate> candidates, Order order);

KeepRule keep_best(std::int64_t count, Order order);
KeepRule keep_latest(std::int64_t count);

std::vector<KeepRule> keep_rules(const CheckpointConfig& config);

/// What any of the rules keeps.
Iterations kept_by(std::span<const KeepRule> rules, std::span<const Candidate> candidates);

}  // namespace baton::detail
