#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <random>

#include "checkpoint/retention.hpp"

namespace baton::testing {
namespace {

using detail::Candidate;
using detail::Iterations;
using ::testing::ElementsAre;

constexpr double kEndless = std::numeric_limits<double>::infinity();
constexpr double kUnscored = std::numeric_limits<double>::quiet_NaN();

Iterations survivors(const CheckpointConfig& config, const std::vector<Candidate>& candidates) {
  return detail::kept_by(detail::keep_rules(config), candidates);
}

/// The earliest good checkpoint after each score and its pruning, or 0 for none.
std::vector<std::int64_t> earliest_good_after_each(const std::vector<double>& scores, Order order,
                                                   double tolerance) {
  const CheckpointConfig config{.order = order, .earliest_good_tolerance = tolerance};
  std::vector<Candidate> stored;
  std::vector<std::int64_t> answers;
  for (const double score : scores) {
    stored.push_back({std::ssize(answers) + 1, score});
    const Iterations keeping = survivors(config, stored);
    std::erase_if(stored, [&](const Candidate& one) { return !keeping.contains(one.iteration); });
    answers.push_back(detail::earliest_good(config, stored).value_or(0));
  }
  return answers;
}

TEST(EarliestGood, MovesOnOnlyWhenTheBestLeavesItBehind) {
  EXPECT_THAT(earliest_good_after_each({10, 9.98, 9.96, 9.94, 9.0}, Order::min, 0.005),
              ElementsAre(1, 1, 1, 2, 5));
  EXPECT_THAT(earliest_good_after_each({-10, -9.98, -9.96, -9.94, -9.0}, Order::max, 0.005),
              ElementsAre(1, 1, 1, 2, 5));
  EXPECT_THAT(earliest_good_after_each({-9.0, -9.94, -9.96, -9.98, -10}, Order::min, 0.005),
              ElementsAre(1, 2, 2, 2, 3));
}

TEST(EarliestGood, NeedsAScoreAndGivesNoSlackAtZeroOrInfinity) {
  EXPECT_THAT(
      earliest_good_after_each({kUnscored, kEndless, kEndless, 1e-300, 0, -0.0, -1e308, -kEndless},
                               Order::min, 0.9),
      ElementsAre(0, 2, 2, 4, 5, 5, 7, 8));
}

TEST(EarliestGood, KeepsOnlyThoseThatCouldYetBecomeIt) {
  const std::vector<Candidate> all{{1, 20}, {2, 10}, {3, 10}, {4, 10.1}, {5, 9.9}, {6, 9.95}};
  EXPECT_THAT(detail::keep_earliest_good(0.05, Order::min)(all), ElementsAre(2, 5));
}

TEST(Archive, KeepsTheLastOfEachStretch) {
  std::vector<Candidate> all;
  for (const int iteration : {3, 9, 10, 11, 19, 47, 52, 53}) all.push_back({iteration, kUnscored});
  EXPECT_THAT(survivors({.archive_every = 10}, all), ElementsAre(10, 19, 47, 53));
}

TEST(KeepLast, LeavesOnlyTheBestBesideItUnlessKeepSaysMore) {
  const std::vector<Candidate> all{{1, 8}, {2, 9}, {3, 1}, {4, 2}, {5, 3}};
  EXPECT_THAT(survivors({.keep_last = 2}, all), ElementsAre(2, 4, 5));
  EXPECT_THAT(survivors({.keep = 2, .keep_last = 2}, all), ElementsAre(1, 2, 4, 5));
}

/// By the definition, from the whole history.
std::optional<std::int64_t> first_within(const std::vector<Candidate>& all, Order order,
                                         double tolerance) {
  const auto best_at = detail::rank_candidates(all, order).front();
  const double best = std::ranges::find(all, best_at, &Candidate::iteration)->score;
  for (const Candidate& one : all) {
    const double score = one.score;
    const bool is_near =
        std::isfinite(best) && std::abs(score - best) <= tolerance * std::abs(best);
    if (score == best || is_near) return one.iteration;
  }
  return std::nullopt;
}

TEST(KeepRulesProperty, PruningNeverChangesWhatIsKeptOrWhichIsTheEarliestGood) {
  ::setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  EXPECT_TRUE(rc::check([](const std::vector<unsigned>& picks, unsigned seed) {
    std::mt19937 random{seed};
    // Eighths, so that the definition's arithmetic is exact and scores fall right on the limit.
    const double tolerance = static_cast<double>(random() % 8) / 8;
    const auto shift = static_cast<double>(random() % 3 * 20);
    CheckpointConfig config{.order = random() % 2 == 0 ? Order::min : Order::max,
                            .earliest_good_tolerance = tolerance};
    if (random() % 2 == 0) config.keep = 1 + (random() % 3);
    if (random() % 2 == 0) config.keep_last = 1 + (random() % 3);
    if (random() % 2 == 0) config.archive_every = 1 + (random() % 30);

    constexpr std::array kOdd{kUnscored, kUnscored, kEndless, -kEndless, -0.0};
    std::vector<Candidate> all;
    std::vector<Candidate> stored;
    for (const unsigned pick : picks) {
      const double score = random() % 10 == 0 ? kOdd.at(pick % kOdd.size()) : (pick % 41) - shift;
      const auto gap = static_cast<std::int64_t>(1 + (random() % 7));
      all.push_back({(all.empty() ? 0 : all.back().iteration) + gap, score});
      stored.push_back(all.back());
      std::ranges::shuffle(stored, random);
      const Iterations keeping = survivors(config, stored);
      // Now and then a crash cuts a pruning short.
      std::erase_if(stored, [&](const Candidate& one) {
        return !keeping.contains(one.iteration) && random() % 4 != 0;
      });
      RC_ASSERT(keeping == survivors(config, all));
      RC_ASSERT(detail::earliest_good(config, stored).value_or(0) ==
                first_within(all, config.order.value(), tolerance).value_or(0));
    }
  }));
}

}  // namespace
}  // namespace baton::testing
