#include <rapidcheck.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>

#include "core/log.hpp"
#include "session/data/shard_support.hpp"

namespace baton::testing {
namespace {

/// The same cases at every run, unless RC_PARAMS asks for others.
template <typename Property>
bool holds(const Property& property) {
  ::setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  detail::set_log_level(detail::LogLevel::error);
  const bool has_held = rc::check(property);
  detail::set_log_level(detail::LogLevel::info);
  return has_held;
}

int between(int least, int most) { return *rc::gen::inRange(least, most + 1); }

struct Step {
  std::int64_t epoch = 0;
  bool ends_epoch = false;
  std::int64_t global_size = 0;
  Indices samples{};

  bool operator==(const Step&) const = default;
};

/// A trial, with the global batches of all its attempts so far.
struct Trial {
  std::int64_t size = 0;
  std::uint64_t seed = 0;
  std::vector<Step> steps{};
  std::map<std::string, Metrics> positions{};

  void attempt(const BatchOptions& options, int world_size) {
    const auto stored = positions;
    std::vector<std::int64_t> counts;
    for (Rank& rank : make_ranks(Dataset::range(size), world_size, seed)) {
      rank.shards.resume(stored, "checkpoint_000001");
      counts.push_back(0);
      for (const Batch& batch : rank->batches(options)) {
        add(batch, options.micro_size);
        ++counts.back();
      }
      RC_ASSERT(counts.back() == counts.front());
      RC_ASSERT((counts.size() == 1 || rank.shards.positions() == positions));
      positions = rank.shards.positions();
    }
  }

  void add(const Batch& batch, std::int64_t micro_size) {
    if (batch.step() == std::ssize(steps)) {
      steps.push_back({batch.epoch(), batch.ends_epoch(), batch.global_size()});
    }
    Indices& samples = steps.at(static_cast<std::size_t>(batch.step())).samples;
    for (const Batch& micro : batch.micro_batches()) {
      if (micro_size > 0) {
        RC_ASSERT(micro.micro_index() * micro_size == std::ssize(samples));
        RC_ASSERT(micro.size() == std::min(micro_size, batch.global_size() - std::ssize(samples)));
      }
      for (const std::int64_t row : micro.column<std::int64_t>("data")) samples.push_back(row);
    }
  }

  [[nodiscard]] Indices epoch(std::int64_t number) const {
    Indices samples;
    for (const Step& step : steps) {
      if (step.epoch != number) continue;
      RC_ASSERT(step.global_size == std::ssize(step.samples));
      samples.insert(samples.end(), step.samples.begin(), step.samples.end());
    }
    return samples;
  }
};

Trial any_trial() {
  return {.size = between(1, 400), .seed = *rc::gen::arbitrary<std::uint64_t>()};
}

BatchOptions any_options() {
  return {.global_size = between(1, 40),
          .epochs = between(1, 3),
          .shuffle = *rc::gen::element(true, true, false),
          .block_size = between(0, 5)};
}

/// Takes some more steps, or all that are left, on any number of ranks.
void go_on(Trial& trial, BatchOptions options, bool to_the_end) {
  options.steps = to_the_end ? endless : std::ssize(trial.steps) + between(1, 30);
  options.micro_size = between(0, 9);
  trial.attempt(options, between(1, 9));
}

TEST(StreamProperty, StopsAndRanksChangeNoBatchAndAnEpochHasEachSampleOnce) {
  EXPECT_TRUE(holds([] {
    Trial trial = any_trial();
    BatchOptions options = any_options();
    options.drop_last = *rc::gen::arbitrary<bool>();
    Trial unbroken = trial;
    unbroken.attempt(options, 1);
    for (int stops = between(0, 6); stops >= 0; --stops) go_on(trial, options, stops == 0);
    RC_ASSERT((trial.steps == unbroken.steps));

    const std::int64_t dropped = options.drop_last ? trial.size % options.global_size : 0;
    Indices all(static_cast<std::size_t>(trial.size));
    std::iota(all.begin(), all.end(), 0);
    for (std::int64_t epoch = 0; epoch < options.epochs.value(); ++epoch) {
      Indices samples = trial.epoch(epoch);
      std::ranges::sort(samples);
      RC_ASSERT(std::ssize(samples) == trial.size - dropped);
      RC_ASSERT(std::ranges::includes(all, samples));
    }
  }));
}

TEST(StreamProperty, AnotherBatchSizeAtEachStopLosesAndRepeatsNoSample) {
  EXPECT_TRUE(holds([] {
    Trial trial = any_trial();
    BatchOptions options = any_options();
    Trial unbroken = trial;
    unbroken.attempt(options, 1);
    options.may_change_order = true;
    for (int stops = between(1, 6); stops >= 0; --stops) {
      options.global_size = between(1, 40);
      go_on(trial, options, stops == 0);
    }
    for (std::int64_t epoch = 0; epoch <= options.epochs.value(); ++epoch) {
      RC_ASSERT(trial.epoch(epoch) == unbroken.epoch(epoch));
    }
    for (std::size_t step = 0; step < trial.steps.size(); ++step) {
      const bool is_last =
          step + 1 == trial.steps.size() || trial.steps[step + 1].epoch != trial.steps[step].epoch;
      RC_ASSERT(trial.steps[step].ends_epoch == is_last);
    }
  }));
}

TEST(StreamProperty, ResumesAfterAnyChangeAreExactAndNeedNoPermission) {
  EXPECT_TRUE(holds([] {
    Trial trial = any_trial();
    go_on(trial, any_options(), false);

    if (*rc::gen::arbitrary<bool>()) trial.size = between(1, 400);
    BatchOptions options = any_options();
    options.epochs = 6;
    options.drop_last = options.global_size <= trial.size && *rc::gen::arbitrary<bool>();
    options.may_change_order = true;
    Trial unbroken = trial;
    unbroken.attempt(options, 1);

    go_on(trial, options, false);
    options.may_change_order = false;
    for (int stops = between(0, 4); stops >= 0; --stops) go_on(trial, options, stops == 0);
    RC_ASSERT((trial.steps == unbroken.steps));
    RC_ASSERT(trial.steps.back().epoch == 5);
  }));
}

}  // namespace
}  // namespace baton::testing
