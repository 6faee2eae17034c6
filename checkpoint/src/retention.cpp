#include "checkpoint/retention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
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

/// The highest loss that is good enough. It never rises as `best` falls, even after rounding, so a
/// checkpoint that has once missed it can be deleted.
double highest_good_loss(double best, double tolerance) {
  if (std::isinf(best)) return best;
  return std::min(best * (best > 0 ? 1 + tolerance : 1 - tolerance),
                  std::numeric_limits<double>::max());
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

std::int64_t end_of_window(std::int64_t iteration, std::int64_t length) {
  const std::int64_t before = (iteration - 1) / length * length;
  return before + std::min(length, std::numeric_limits<std::int64_t>::max() -
                                       std::max<std::int64_t>(before, 0));
}

KeepRule keep_archive(std::int64_t length) {
  return [length](std::span<const Candidate> candidates) {
    std::map<std::int64_t, std::int64_t> last_by_window;
    for (const Candidate& candidate : candidates) {
      std::int64_t& last = last_by_window[end_of_window(candidate.iteration, length)];
      last = std::max(last, candidate.iteration);
    }
    Iterations kept;
    for (const auto& [window, last] : last_by_window) kept.insert(last);
    return kept;
  };
}

KeepRule keep_earliest_good(double tolerance, Order order) {
  return [tolerance, order](std::span<const Candidate> candidates) {
    std::map<std::int64_t, double> losses;
    double best = std::numeric_limits<double>::infinity();
    for (const auto& [iteration, score] : candidates) {
      if (std::isnan(score)) continue;
      losses[iteration] = order == Order::min ? score : -score;
      best = std::min(best, losses[iteration]);
    }
    Iterations kept;
    double bar = highest_good_loss(best, tolerance);
    for (const auto& [iteration, loss] : losses) {
      if (kept.empty() ? loss > bar : loss >= bar) continue;
      kept.insert(iteration);
      bar = loss;
    }
    return kept;
  };
}

std::optional<std::int64_t> earliest_good(const CheckpointConfig& config,
                                          std::span<const Candidate> candidates) {
  if (!config.earliest_good_tolerance) return std::nullopt;
  const Iterations good =
      keep_earliest_good(*config.earliest_good_tolerance, config.order)(candidates);
  return good.empty() ? std::nullopt : std::optional{*good.begin()};
}

std::int64_t best_to_keep(const CheckpointConfig& config) {
  if (config.keep) return *config.keep;
  return config.keep_last || config.archive_every || config.earliest_good_tolerance ? 1 : kKeepAll;
}

std::vector<KeepRule> contested_rules(const CheckpointConfig& config) {
  std::vector rules{keep_best(best_to_keep(config), config.order),
                    keep_latest(config.keep_last.value_or(1))};
  if (config.earliest_good_tolerance) {
    rules.push_back(keep_earliest_good(*config.earliest_good_tolerance, config.order));
  }
  return rules;
}

std::vector<KeepRule> keep_rules(const CheckpointConfig& config) {
  std::vector<KeepRule> rules = contested_rules(config);
  if (config.archive_every) rules.push_back(keep_archive(*config.archive_every));
  return rules;
}

Iterations kept_by(std::span<const KeepRule> rules, std::span<const Candidate> candidates) {
  Iterations kept;
  for (const KeepRule& rule : rules) kept.merge(rule(candidates));
  return kept;
}

}  // namespace baton::detail
