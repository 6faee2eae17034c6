#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <random>

#include "checkpoint/retention.hpp"
#include "faults/recovery_check.hpp"

namespace baton::testing {
namespace {

using detail::Candidate;
using detail::Iterations;

/// The same cases at every run, unless RC_PARAMS asks for others.
template <typename Property>
bool holds(const Property& property) {
  ::setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  return rc::check(property);
}

/// Few values, so that ties are common.
std::vector<Candidate> candidates_from(const std::vector<unsigned>& picks) {
  using Limits = std::numeric_limits<double>;
  constexpr std::array kScores{Limits::quiet_NaN(), -Limits::infinity(), -1.0, -0.0, 0.0, 0.5, 2.0,
                               Limits::infinity()};
  std::vector<Candidate> candidates;
  candidates.reserve(picks.size());
  for (const unsigned pick : picks) {
    candidates.push_back({std::ssize(candidates) + 1, kScores.at(pick % kScores.size())});
  }
  return candidates;
}

CheckpointConfig config_from(unsigned keep, bool is_min) {
  return {.keep = 1 + (keep % 5), .order = is_min ? Order::min : Order::max};
}

Iterations kept(const CheckpointConfig& config, const std::vector<Candidate>& candidates) {
  return detail::kept_by(detail::keep_rules(config), candidates);
}

bool beats(const Candidate& a, const Candidate& b, Order order) {
  if (std::isnan(a.score) != std::isnan(b.score)) return std::isnan(b.score);
  if (std::isnan(a.score) || a.score == b.score) return a.iteration > b.iteration;
  return order == Order::min ? a.score < b.score : a.score > b.score;
}

TEST(RetentionProperty, KeepsTheLatestAndThoseThatFewerThanKeepOthersBeat) {
  EXPECT_TRUE(holds([](const std::vector<unsigned>& picks, unsigned keep, bool is_min) {
    const CheckpointConfig config = config_from(keep, is_min);
    const std::vector<Candidate> all = candidates_from(picks);
    Iterations expected;
    for (const Candidate& one : all) {
      const auto better = std::ranges::count_if(
          all, [&](const Candidate& other) { return beats(other, one, config.order.value()); });
      if (better < *config.keep || &one == &all.back()) expected.insert(one.iteration);
    }
    RC_ASSERT(kept(config, all) == expected);
  }));
}

TEST(RetentionProperty, EndsTheSameWhicheverPruningsWereMissedOrCutShort) {
  EXPECT_TRUE(
      holds([](const std::vector<unsigned>& picks, unsigned keep, bool is_min, unsigned seed) {
        const CheckpointConfig config = config_from(keep, is_min);
        const std::vector<Candidate> all = candidates_from(picks);
        std::mt19937 random{seed};
        std::vector<Candidate> stored;
        for (const Candidate& next : all) {
          stored.push_back(next);
          std::ranges::shuffle(stored, random);
          const Iterations keeping = kept(config, stored);
          std::erase_if(stored, [&](const Candidate& one) {
            return !keeping.contains(one.iteration) && random() % 4 != 0;
          });
        }
        RC_ASSERT(kept(config, stored) == kept(config, all));
      }));
}

/// One attempt in which some operations fail, ended by a kill or a power cut at some moment.
Moment suffer(const Moment& start, Format format, unsigned seed) {
  std::mt19937 random{seed};
  const std::uint64_t salt = random();
  const std::uint64_t odds = std::array{30U, 150U, 1000000U}.at(random() % 3);
  // By a hash of the operation, so that the faults do not depend on how the threads interleave.
  const auto fate = [&](const Operation& operation) {
    const auto hash = std::hash<std::string>{}(std::to_string(salt) + operation.describe());
    if (hash / 4 % odds != 0) return Fate{};
    return Fate{(hash & 1U) != 0 || operation.kind == "read" ? EIO : ENOSPC, (hash & 2U) != 0};
  };
  const std::int64_t steps = start.promises.reported + 1 + static_cast<int>(random() % 5);
  const Attempt run = attempt(start, {format, steps, fate, true});
  RC_ASSERT(run.complaints == Complaints{});
  RC_ASSERT(run.result.exit_code() != 2);

  const std::size_t pick = random() % (run.moments.size() + 1);
  const Moment& moment = pick < run.moments.size() ? run.moments[pick] : run.end;
  if (random() % 2 == 0) return moment;
  const auto loss = [&] {
    return std::array{Loss::none, Loss::all, Loss::random}.at(random() % 3);
  };
  return moment.after({loss(), loss(), seed});
}

TEST(RecoveryProperty, NoSeriesOfFaultsAndCrashesBreaksAPromise) {
  EXPECT_TRUE(holds([](bool is_directory) {
    const Format format = is_directory ? Format::directory : Format::state;
    const auto seeds =
        *rc::gen::resize(8, rc::gen::container<std::vector<unsigned>>(
                                rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<unsigned>())));
    Moment moment;
    for (const unsigned seed : seeds) moment = suffer(moment, format, seed);
    RC_ASSERT(check_recovery(moment, format) == Complaints{});
  }));
}

}  // namespace
}  // namespace baton::testing
