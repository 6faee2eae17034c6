#include <set>

#include "session/data/shard_support.hpp"
#include "support/stored_rows.hpp"

namespace baton::testing {
namespace {

/// Each block claims a MiB.
Dataset in_blocks(std::int64_t size, std::int64_t rows) {
  detail::Blocks blocks{.largest = 1 << 20};
  for (std::int64_t first = 0; first < size; first += rows)
    blocks.ends.push_back(std::min(first + rows, size));
  blocks.bytes = blocks.largest * std::ssize(blocks.ends);
  return StoredRows::dataset({.size = size, .blocks = blocks});
}

BatchOptions in_16_strata(std::int64_t global_size) {
  return {.global_size = global_size, .shuffle_memory = 32 << 20};
}

TEST(Strata, AreNotUsedForDataThatFitsTheBudget) {
  EXPECT_EQ(run_in_attempts(in_blocks(1003, 10), 1, {.global_size = 32}, {40}),
            run_in_attempts(Dataset::range(1003), 1, {.global_size = 32}, {40}));
}

TEST(Strata, GiveEachSampleOnceInEachEpochAndInAnotherOrder) {
  for (const auto& [size, rows] : {std::pair{1003, 10}, {1024, 8}, {40, 1}, {777, 19}}) {
    const Rank rank{in_blocks(size, rows)};
    BatchOptions options = in_16_strata(24);
    options.epochs = 2;
    const Indices all = flat(drain(rank->batches(options)));
    EXPECT_TRUE(rank.shards.positions().at("train").contains("strata"));
    EXPECT_TRUE(has_each_once({all.begin(), all.begin() + size}, 0, size));
    EXPECT_TRUE(has_each_once({all.begin() + size, all.end()}, 0, size));
    EXPECT_FALSE(std::equal(all.begin(), all.begin() + size, all.begin() + size));
  }
}

TEST(Strata, ResumeExactlyOnAnyNumberOfRanks) {
  const Dataset mixed = Dataset::mix(
      {{"a", in_blocks(1003, 10)}, {"b", in_blocks(900, 7)}, {"c", in_blocks(5, 5)}}, {3, 2, 1});
  for (const Dataset& dataset : {in_blocks(1003, 10), mixed}) {
    EXPECT_EQ(run_in_attempts(dataset, 3, in_16_strata(50), {1, 7, 20, 21, 22, 90}),
              run_in_attempts(dataset, 3, in_16_strata(50), {90}));
  }
}

TEST(Strata, PutEveryClassOfSortedDataIntoEveryBatch) {
  const Rank rank{in_blocks(6400, 20)};
  for (const Indices& batch : drain(rank->batches(in_16_strata(32)))) {
    std::map<std::int64_t, int> by_class;
    for (const std::int64_t row : batch) ++by_class[row / 800];
    EXPECT_EQ(by_class.size(), 8);
    EXPECT_EQ(by_class[0], 4);
  }
}

TEST(Strata, LetFourRanksShareTheBlocks) {
  for (const std::int64_t global_size : {8, 32, 100, 257}) {
    std::size_t used = 0;
    for (const Rank& rank : make_ranks(in_blocks(64'000, 100), 4)) {
      std::set<std::int64_t> blocks;
      for (const std::int64_t row : flat(drain(rank->batches(in_16_strata(global_size)))))
        blocks.insert(row / 100);
      used += blocks.size();
    }
    EXPECT_LE(used, global_size % 4 == 0 && global_size < 100 ? 640 : 640 * 3 / 2) << global_size;
  }
}

TEST(Strata, StayAtAResumeUnlessTheBudgetIsGivenAnew) {
  const Dataset dataset = in_blocks(1003, 10);
  BatchOptions options = in_16_strata(32);
  const Batches unbroken = run_in_attempts(dataset, 0, options, {6});
  Positions positions;
  options.steps = 3;
  attempt(dataset, 1, options, positions);
  EXPECT_THAT(message_of<Refusal>([&] {
                attempt(dataset, 1, {.global_size = 32, .steps = 6, .shuffle_memory = 1 << 30},
                        positions);
              }),
              ::testing::HasSubstr(
                  "would be shuffled in full, but checkpoint_000940 has it shuffled in 16 strata"));
  EXPECT_THROW(attempt(in_blocks(1003, 11), 1, {.global_size = 32, .steps = 6}, positions),
               Refusal);
  EXPECT_EQ(attempt(dataset, 2, {.global_size = 32, .steps = 6}, positions),
            Batches(unbroken.begin() + 3, unbroken.end()));
}

TEST(Strata, AreNotBroughtIntoARunThatHasShuffledInFull) {
  Positions positions;
  attempt(Dataset::range(20'000), 1, {.global_size = 32, .steps = 3}, positions);
  EXPECT_EQ(attempt(in_blocks(20'000, 10), 1, {.global_size = 32, .steps = 4}, positions).at(0),
            run_in_attempts(Dataset::range(20'000), 0, {.global_size = 32}, {4}).at(3));
  Positions fresh;
  attempt(in_blocks(20'000, 10), 1, {.global_size = 32, .steps = 1}, fresh);
  EXPECT_EQ(fresh.at("train").number("strata"), 256);
}

TEST(Strata, LoseNoSampleToAnotherBatchSize) {
  Positions positions;
  BatchOptions options = in_16_strata(24);
  options.steps = 5;
  Batches all = attempt(in_blocks(1003, 10), 1, options, positions);
  for (const Indices& batch :
       attempt(in_blocks(1003, 10), 3, {.global_size = 50, .may_change_order = true}, positions))
    all.push_back(batch);
  EXPECT_TRUE(has_each_once(flat(all), 0, 1003));
}

}  // namespace
}  // namespace baton::testing
