#include <limits>
#include <map>

#include "data/permutation.hpp"
#include "session/data/shard_support.hpp"

namespace baton::testing {
namespace {

using detail::Shards;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

/// The positions after one batch of 10 samples, with seed 1.
Positions after_one_batch(const BatchOptions& options) {
  const Rank rank{Dataset::range(10), 1};
  EXPECT_EQ(rank->batches(options).begin()->step(), 0);
  return rank.shards.positions();
}

Batches resume(const Positions& positions, const BatchOptions& options, std::uint64_t seed = 1,
               std::int64_t size = 10) {
  Rank rank{Dataset::range(size), seed};
  rank.shards.resume(positions, kOrigin);
  return drain(rank->batches(options));
}

TEST(DataPosition, HasTheStoredFormOfTheFormat) {
  const Rank rank{Dataset::range(10), std::numeric_limits<std::uint64_t>::max()};
  drain(rank->batches({.global_size = 4, .steps = 5}));
  EXPECT_EQ(rank.shards.positions().at("train"), (Metrics{{"step", 5},
                                                          {"size", 10},
                                                          {"global_size", 4},
                                                          {"seed", "18446744073709551615"},
                                                          {"shuffle", true},
                                                          {"drop_last", false}}));
}

TEST(DataPosition, IsPastABatchOnceTheLoopSeesIt) {
  const Rank rank{Dataset::range(10)};
  for (const Batch& batch : rank->batches({.global_size = 4, .epochs = 2})) {
    EXPECT_EQ(rank.shards.positions().at("train").number("step"), batch.step() + 1);
  }
  EXPECT_EQ(rank.shards.positions().at("train").number("step"), 6);
}

TEST(DataPosition, ResumesAtEveryStepAroundAnEpochsEnd) {
  const BatchOptions options{.global_size = 4, .epochs = 3};
  const Batches unbroken = run_in_attempts(Dataset::range(10), 7, options, {endless});
  ASSERT_THAT(unbroken, SizeIs(9));
  for (std::int64_t stop = 0; stop <= 9; ++stop) {
    EXPECT_EQ(run_in_attempts(Dataset::range(10), 7, options, {stop, endless}), unbroken)
        << "stop at " << stop;
  }
  EXPECT_EQ(run_in_attempts(Dataset::range(10), 7, options, {3, 6, 9}), unbroken);
}

TEST(DataPosition, ResumesFarIntoTenBillionSamples) {
  constexpr std::int64_t kSize = 10'000'000'000;
  Positions positions = after_one_batch({.global_size = 2});
  positions.at("train").set("size", kSize);
  positions.at("train").set("step", kSize - 1);
  const detail::Permutation second_epoch{kSize, 1, 1};
  EXPECT_EQ(resume(positions, {.global_size = 2, .epochs = 2}, 1, kSize),
            (Batches{{second_epoch(kSize - 2), second_epoch(kSize - 1)}}));
}

TEST(DataPosition, LeavesAFinishedStreamEmptyUntilItsLimitRises) {
  Rank rank{Dataset::range(10), 1};
  rank.shards.resume(after_one_batch({.global_size = 10}), kOrigin);
  EXPECT_EQ(rank->batches({.global_size = 10}).steps_per_epoch(), 1);
  EXPECT_THAT(drain(rank->batches({.global_size = 10})), IsEmpty());
  EXPECT_THROW(drain(rank->batches({.global_size = 10})), Refusal);
  EXPECT_THAT(drain(rank->batches({.global_size = 10, .epochs = 3})), SizeIs(2));
}

TEST(DataPosition, RefusesAResumeThatWouldChangeTheOrder) {
  const Positions positions = after_one_batch({.global_size = 4});
  const auto refusal = [&](const BatchOptions& options, std::uint64_t seed = 1, int size = 10) {
    return message_of<Refusal>([&] { resume(positions, options, seed, size); });
  };
  EXPECT_EQ(refusal({.global_size = 4}, 1, 9),
            "cannot resume runs/fashion/main: dataset \"train\" has 9 samples, but "
            "checkpoint_000940 was written with 10. Restore the data, or start another trial with "
            "--trial NAME. To go on with the change, give batches() .may_change_order = true: then "
            "epoch 0 ends after 4 of its 10 samples and counts as done, and step 1 begins epoch 1 "
            "in the new order.");
  EXPECT_THAT(refusal({.global_size = 3}),
              HasSubstr("step 1 goes on with epoch 0, after the 4 samples"));
  EXPECT_THAT(refusal({.global_size = 4, .block_size = 2}), HasSubstr("Set block_size back to 0"));
  EXPECT_THAT(refusal({.global_size = 4}, 2),
              HasSubstr("seed = 2, but checkpoint_000940 was written with 1"));
  EXPECT_THAT(refusal({.global_size = 5}), HasSubstr("Set global_size back to 4"));
  EXPECT_THAT(refusal({.global_size = 4, .shuffle = false}), HasSubstr("Set shuffle back to true"));
  EXPECT_THAT(refusal({.global_size = 4, .drop_last = true}),
              HasSubstr("Set drop_last back to false"));
}

TEST(DataPosition, GoesOnAtTheNextSampleWithAnotherBatchSize) {
  Rank rank{Dataset::range(10), 1};
  rank.shards.resume(after_one_batch({.global_size = 4, .shuffle = false}), kOrigin);
  EXPECT_EQ(drain(rank->batches(
                {.global_size = 5, .epochs = 2, .shuffle = false, .may_change_order = true})),
            (Batches{{4, 5, 6, 7, 8}, {9}, {0, 1, 2, 3, 4}, {5, 6, 7, 8, 9}}));
  const Metrics record = rank.shards.positions().at("train");
  EXPECT_EQ(record.number("step"), 5);
  EXPECT_EQ(record.number("start/step"), 1);
  EXPECT_EQ(record.number("start/epoch"), 0);
  EXPECT_EQ(record.number("start/place"), 4);
}

TEST(DataPosition, BeginsTheNextEpochWithAnotherSequence) {
  const BatchOptions options{.global_size = 4, .epochs = 2, .may_change_order = true};
  const auto second_epoch = [&](std::uint64_t seed, std::int64_t size) {
    const Batches unbroken = resume({}, options, seed, size);
    return Batches{unbroken.begin() + (std::ssize(unbroken) / 2), unbroken.end()};
  };
  const Positions midway = after_one_batch({.global_size = 4});
  EXPECT_EQ(resume(midway, options, 1, 17), second_epoch(1, 17));
  EXPECT_EQ(resume(midway, options, 1, 3), second_epoch(1, 3));
  EXPECT_EQ(resume(midway, options, 2, 10), second_epoch(2, 10));
  EXPECT_EQ(resume(after_one_batch({.global_size = 10}), options, 1, 17), second_epoch(1, 17));
}

TEST(DataPosition, BeginsTheNextEpochIfDropLastNowDropsTheRest) {
  EXPECT_EQ(
      resume(after_one_batch({.global_size = 4, .shuffle = false}), {.global_size = 7,
                                                                     .epochs = 2,
                                                                     .shuffle = false,
                                                                     .drop_last = true,
                                                                     .may_change_order = true}),
      (Batches{{0, 1, 2, 3, 4, 5, 6}}));
}

TEST(DataPosition, RefusesAStreamThatIsOlderThanAChange) {
  const Rank rank{Dataset::range(20)};
  const BatchStream old = rank->batches({.global_size = 2});
  drain(rank->batches({.global_size = 2, .steps = 1}));
  drain(rank->batches({.global_size = 3, .steps = 2, .may_change_order = true}));
  drain(rank->batches({.global_size = 2, .steps = 3, .may_change_order = true}));
  EXPECT_THAT(message_of<Refusal>([&] { drain(old); }), HasSubstr("Call batches() again"));
}

TEST(DataPosition, AllowsChangesThatLeaveTheOrderAsItWas) {
  const BatchOptions in_order{.global_size = 5, .shuffle = false};
  EXPECT_EQ(resume(after_one_batch(in_order), in_order, 99), (Batches{{5, 6, 7, 8, 9}}));
  EXPECT_EQ(resume(after_one_batch({.global_size = 5}), {.global_size = 5, .drop_last = true}),
            (Batches{{8, 7, 4, 2, 9}}));
  EXPECT_THAT(resume(after_one_batch({.global_size = 20}), {.global_size = 30, .epochs = 2}),
              SizeIs(1));
}

TEST(DataPosition, CarriesOverAnAttemptThatDoesNotUseItsDataset) {
  const Positions positions = after_one_batch({.global_size = 4});
  Rank unread{Dataset::range(10), 1};
  unread.shards.resume(positions, kOrigin);
  EXPECT_EQ(unread.shards.positions(), positions);

  Shards without{{{"other", Dataset::range(3)}}, 1, {}};
  without.resume(positions, kOrigin);
  EXPECT_EQ(without.positions(), positions);
}

TEST(DataPosition, IsKeptApartForEachDataset) {
  const Shards shards{{{"a", Dataset::range(9)}, {"b", Dataset::range(9)}}, 0, {}};
  drain(shards.find("a")->batches({.global_size = 1, .steps = 2}));
  drain(shards.find("b")->batches({.global_size = 3, .steps = 5}));
  EXPECT_EQ(shards.positions().at("a").number("step"), 2);
  EXPECT_EQ(shards.positions().at("b").number("step"), 5);
}

TEST(DataPosition, RefusesARecordThatItDoesNotUnderstand) {
  const Positions good = after_one_batch({.global_size = 4});
  const Metrics faults{{"block_size", -8}, {"weights", 1}, {"start/step", 1}, {"step", -1},
                       {"global_size", 0}, {"seed", "1x"}, {"shuffle", 1},    {"size", "10"}};
  for (const auto& [key, value] : faults) {
    Positions positions = good;
    positions.at("train").set(key, value);
    EXPECT_THAT(message_of<Refusal>([&] { resume(positions, {.global_size = 4}); }),
                HasSubstr("does not understand the position of dataset \"train\""))
        << key;
  }
  EXPECT_THROW(resume({{"train", Metrics{}}}, {.global_size = 4}), Refusal);
}

}  // namespace
}  // namespace baton::testing
