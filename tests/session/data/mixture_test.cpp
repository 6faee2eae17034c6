#include <cmath>

#include "session/data/shard_support.hpp"

namespace baton::testing {
namespace {

/// Its parts have the samples from 0, from 100 and from 130.
Dataset three_parts(std::vector<double> weights) {
  return Dataset::mix(
      {{"web", Dataset::range(100)}, {"code", Dataset::range(30)}, {"math", Dataset::range(7)}},
      std::move(weights));
}

Indices drawn_from(const Batches& batches, std::int64_t first, std::int64_t size) {
  Indices own = flat(batches);
  std::erase_if(own, [&](std::int64_t row) { return row < first || row >= first + size; });
  return own;
}

Indices sources_of(const Dataset& dataset, std::int64_t count) {
  const Rank rank{dataset};
  Indices sources;
  for (const Batch& batch : rank->batches({.global_size = 1, .steps = count}))
    sources.push_back(batch.sources().at(0));
  return sources;
}

TEST(Mixture, HasExactProportionsInEveryWindowThatTheWeightsDivide) {
  const Indices sources = sources_of(three_parts({0.7, 0.2, 0.1}), 500);
  for (auto first = sources.begin(); first + 10 <= sources.end(); ++first) {
    EXPECT_EQ(std::count(first, first + 10, 0), 7);
    EXPECT_EQ(std::count(first, first + 10, 1), 2);
  }
}

TEST(Mixture, StaysWithinTheStatedBoundInAnyWindow) {
  const std::vector<double> weights{0.31, 0.007, 0.123, 0.05, 0.2, 0.11, 0.2};
  std::vector<std::pair<std::string, Dataset>> parts;
  parts.reserve(weights.size());
  for (std::size_t part = 0; part < weights.size(); ++part)
    parts.emplace_back(std::to_string(part), Dataset::range(9));
  const Indices sources = sources_of(Dataset::mix(parts, weights), 3000);
  for (std::size_t part = 0; part < weights.size(); ++part) {
    std::vector<double> excess{0};
    for (const std::int64_t source : sources)
      excess.push_back(excess.back() + (std::cmp_equal(source, part) ? 1 : 0) - weights[part]);
    EXPECT_LT(std::ranges::max(excess) - std::ranges::min(excess), 3) << part;
  }
}

TEST(Mixture, BeginsAPartAgainInANewOrderWhenItRunsOut) {
  const Rank rank{three_parts({1, 1, 2})};
  const BatchStream stream = rank->batches({.global_size = 8, .epochs = 2});
  EXPECT_EQ(stream.steps_per_epoch(), 18);
  const Indices math = drawn_from(drain(stream), 130, 7);
  ASSERT_EQ(math.size(), 137);
  for (auto pass = math.begin(); pass + 7 <= math.end(); pass += 7)
    EXPECT_TRUE(has_each_once({pass, pass + 7}, 130, 7));
  EXPECT_FALSE(std::equal(math.begin(), math.begin() + 7, math.begin() + 7));
}

TEST(Mixture, ReadsEachSampleFromItsOwnPart) {
  const Rank rank{Dataset::mix(
      {{"a", Dataset::from(Indices{10, 11, 12})}, {"b", Dataset::from(Indices{13, 14})}}, {1, 1})};
  for (const Batch& batch : rank->batches({.global_size = 4, .steps = 6})) {
    for (std::size_t at = 0; at < batch.indices().size(); ++at) {
      EXPECT_EQ(batch.column<std::int64_t>("data")[at], 10 + batch.indices()[at]);
      EXPECT_EQ(batch.sources()[at], batch.indices()[at] < 3 ? 0 : 1);
    }
  }
  EXPECT_EQ(flat(drain(rank->scan(2))), (Indices{0, 1, 2, 3, 4}));
}

TEST(Mixture, ResumesExactlyOnAnyNumberOfRanks) {
  for (const bool drop_last : {false, true}) {
    const BatchOptions options{.global_size = 16, .drop_last = drop_last};
    EXPECT_EQ(run_in_attempts(three_parts({3, 2, 1}), 5, options, {1, 8, 9, 10, 40}),
              run_in_attempts(three_parts({3, 2, 1}), 5, options, {40}));
  }
}

TEST(Mixture, TakesOtherWeightsOnlyIfToldAndThenEachPartGoesOnFromItsPlace) {
  Positions positions;
  Batches all = attempt(three_parts({2, 1, 1}), 2, {.global_size = 8, .steps = 5}, positions);
  const Dataset changed = three_parts({1, 3, 0});
  EXPECT_THAT(
      message_of<Refusal>([&] { attempt(changed, 1, {.global_size = 8, .steps = 6}, positions); }),
      ::testing::HasSubstr(R"(weights = ("web" 0.25, "code" 0.75, "math" 0))"));

  const Batches later =
      attempt(changed, 3, {.global_size = 8, .steps = 10, .may_change_order = true}, positions);
  EXPECT_EQ(drawn_from(later, 100, 30).size(), 30);
  all.insert(all.end(), later.begin(), later.end());
  for (const Indices& batch :
       attempt(three_parts({1, 1, 1}), 1, {.global_size = 8, .steps = 15, .may_change_order = true},
               positions))
    all.push_back(batch);

  const Batches unchanged = run_in_attempts(three_parts({1, 1, 1}), 0, {.global_size = 8}, {60});
  for (const auto& [first, size] : {std::pair{0, 100}, {100, 30}, {130, 7}}) {
    const Indices own = drawn_from(all, first, size);
    Indices expected = drawn_from(unchanged, first, size);
    expected.resize(own.size());
    EXPECT_EQ(own, expected);
  }
}

TEST(Mixture, KeepsTheOtherPartsPlacesWhenOneIsAdded) {
  Positions positions;
  const BatchOptions options{.global_size = 10, .steps = 4, .may_change_order = true};
  Indices web =
      flat(attempt(Dataset::mix({{"web", Dataset::range(100)}}, {1}), 1, options, positions));
  const Batches later =
      attempt(three_parts({1, 1, 0}), 1, {.global_size = 10, .steps = 16, .may_change_order = true},
              positions);
  for (const std::int64_t row : drawn_from(later, 0, 100)) web.push_back(row);
  EXPECT_TRUE(has_each_once(web, 0, 100));
}

TEST(Mixture, RefusesWhatMakesNoMixture) {
  using ::testing::HasSubstr;
  const Dataset one = Dataset::range(3);
  EXPECT_THAT(refusal_of(three_parts({1, 1})), HasSubstr("3 parts and 2 weights"));
  for (const double wrong : {-1.0, std::nan(""), HUGE_VAL})
    EXPECT_THAT(refusal_of(three_parts({2, 1, wrong})), HasSubstr("numbers of 0 or more"));
  EXPECT_THAT(refusal_of(three_parts({0, 0, 0})), HasSubstr("not all 0"));
  EXPECT_THAT(refusal_of(three_parts({1, 1, 1}).slice(1)), HasSubstr("slice was given a mixture"));
  EXPECT_THAT(refusal_of(Dataset::mix({{"a", one}, {"a", one}}, {1, 1})),
              HasSubstr("a name of its own"));
  EXPECT_THAT(refusal_of(Dataset::mix({{"a", one}, {"b", Dataset{}}}, {1, 1})),
              HasSubstr("\"b\" of Dataset::mix has no samples"));
  EXPECT_THAT(refusal_of(Dataset::mix({{"a", one}, {"b", Dataset::zip({{"x", one}})}}, {1, 1})),
              HasSubstr("no column in common"));
  EXPECT_THAT(
      refusal_of(Dataset::mix({{"a", one}, {"b", Dataset::from(std::vector{1.0})}}, {1, 1})),
      HasSubstr("but float64 in \"b\""));
}

}  // namespace
}  // namespace baton::testing
