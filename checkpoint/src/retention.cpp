#include "checkpoint/src/retention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

namespace baton::detail {
namespace {

Iterations first_of(const std::vector<std::int64_t>& iterations, std::int64_t count) {
  return {iterations.begin(), iterations.begin() + std::min(count, std::ssize(iterations))};
}

std::vector<std::int64_t> iterations_of(std::span<const Candidate> candidates) {
  std::vector<std::int64_t> iterations(candidates.size());
  std::ranges::transform(candidates, iterations.begin(), &Candidate::iteration);
  return iterations;
}

}  // namespace

std::vector<std::int64_t> rank_candidates(std::span<const Candidate> candidates, Order order) {
  const double sign = order == Order::max ? 1 : -1;
  std::vector<Candidate> sorted(candidates.begin(), candidates.end());
  std::ranges::sort(sorted, std::greater{}, [sign](const Candidate& candidate) {
    const bool has_score = !std::isnan(candidate.score);
    return std::tuple{has_score, has_score ? sign * candidate.score : 0, candidate.iteration};
  });
  return iterations_of(sorted);
}

KeepRule keep_best(std::int64_t count, Order order) {
  return [count, order](std::span<const Candidate> candidates) {
    return first_of(rank_candidates(candidates, order), count);
  };
}

KeepRule keep_latest(std::int64_t count) {
  return [count](std::span<const Candidate> candidates) {
    std::vector<std::int64_t> iterations = iterations_of(candidates);
    std::ranges::sort(iterations, std::greater{});
    return first_of(iterations, count);
  };
}

std::vector<KeepRule> keep_rules(const CheckpointConfig& config) {
  return {keep_best(config.keep.value_or(std::numeric_limits<std::int64_t>::max()), config.order),
          keep_latest(1)};
}

Iterations kept_by(std::span<const KeepRule> rules, std::span<const Candidate> candidates) {
  Iterations kept;
  for (const KeepRule& rule : rules) kept.merge(rule(candidates));
  return kept;
}

}  // namespace baton::detail
