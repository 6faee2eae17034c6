#include "session/data/shard_support.hpp"

namespace baton::testing {
namespace {

TEST(Skips, LeaveOutTheirBatchesOnceWhereverTheRunIsResumed) {
  const Dataset dataset =
      Dataset::mix({{"a", Dataset::range(30)}, {"b", Dataset::range(9)}}, {1, 1});
  Batches expected = run_in_attempts(dataset, 0, {.global_size = 4}, {30});
  expected.erase(expected.begin() + 14, expected.begin() + 15);
  expected.erase(expected.begin() + 3, expected.begin() + 12);

  for (std::int64_t stop = 3; stop <= 20; ++stop) {
    Positions positions;
    Batches all = attempt(dataset, 1, {.global_size = 4, .steps = 3}, positions);
    for (const std::int64_t steps : {stop, endless}) {
      Rank rank{dataset};
      rank.shards.resume(positions, kOrigin);
      for (const detail::Skips::Range range : {detail::Skips::Range{14, 15}, {1, 8}, {6, 12}})
        rank.shards.skip("train", range);
      for (const Batch& batch : rank->batches({.global_size = 4, .epochs = 3, .steps = steps})) {
        EXPECT_EQ(batch.step(), std::ssize(all));
        EXPECT_EQ(batch.ends_epoch(), batch.step() == 2 || batch.step() == 9 || batch.step() == 19);
        all.push_back(copy_of(batch.indices()));
      }
      positions = rank.shards.positions();
    }
    EXPECT_EQ(all, expected) << stop;
  }
}

TEST(Skips, ThatLieAheadRefuseAChangeOfOrder) {
  Positions positions;
  attempt(Dataset::range(100), 1, {.global_size = 4, .steps = 2}, positions);
  Rank rank{Dataset::range(100)};
  rank.shards.resume(positions, kOrigin);
  const BatchOptions larger{.global_size = 8, .may_change_order = true};
  rank.shards.skip("train", {2, 4});
  EXPECT_EQ(rank->batches(larger).steps_per_epoch(), 13);
  rank.shards.skip("train", {9, 10});
  EXPECT_THAT(message_of<Refusal>([&] { return rank->batches(larger); }),
              ::testing::HasSubstr("a skip lies ahead, after step 7"));
}

TEST(Skips, StayInTheCheckpointsThatHavePassedThem) {
  const Dataset dataset = Dataset::range(100);
  Positions positions;
  attempt(dataset, 1, {.global_size = 4, .steps = 2}, positions);
  Rank rank{dataset};
  rank.shards.resume(positions, kOrigin);
  rank.shards.skip("train", {2, 7});
  rank.shards.skip("train", {8, 9});
  drain(rank->batches({.global_size = 4, .steps = 3}));
  positions = rank.shards.positions();

  const Batches later =
      attempt(dataset, 2, {.global_size = 5, .may_change_order = true}, positions);
  const Indices whole = flat(run_in_attempts(dataset, 0, {.global_size = 4}, {25}));
  EXPECT_EQ(flat(later), Indices(whole.begin() + 32, whole.end()));
}

}  // namespace
}  // namespace baton::testing
