#include <array>

#include "session/data/shard_support.hpp"

namespace baton::testing {
namespace {

using detail::Shards;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

Dataset points() {
  return Dataset::zip({{"x", Dataset::from(std::vector<float>{0, 1, 10, 11, 20, 21}, {2})},
                       {"y", Dataset::from(std::array<std::uint8_t, 3>{0, 1, 2})}});
}

TEST(Dataset, KeepsTheColumnsOfASampleTogether) {
  const Rank rank{points()};
  EXPECT_EQ(rank->dataset_size(), 3);
  EXPECT_THAT(rank->sample_shape("x"), ElementsAre(2));
  EXPECT_THAT(rank->sample_shape("y"), IsEmpty());
  for (const Batch& batch : rank->batches({.global_size = 2, .epochs = 4})) {
    std::vector<float> x;
    std::vector<std::uint8_t> y;
    for (const std::int64_t index : batch.indices()) {
      x.insert(x.end(), {static_cast<float>(10 * index), static_cast<float>((10 * index) + 1)});
      y.push_back(static_cast<std::uint8_t>(index));
    }
    EXPECT_EQ(copy_of(batch.column<float>("x")), x);
    EXPECT_EQ(copy_of(batch.column<std::uint8_t>("y")), y);
  }
}

TEST(Dataset, CopiesValuesThatAreNotMovedIn) {
  std::vector<int> values{1, 2, 3};
  const Dataset dataset = Dataset::from(values);
  values.assign(3, 0);
  EXPECT_THAT(values_of<int>(dataset), ElementsAre(1, 2, 3));
}

TEST(Dataset, HoldsBooleans) {
  EXPECT_THAT(values_of<bool>(Dataset::from(std::vector{true, false})), ElementsAre(true, false));
}

TEST(Dataset, NamesTheColumnsOfAWidePartAfterIt) {
  const Dataset nested = Dataset::zip({{"point", points()}, {"id", Dataset::range(3)}});
  EXPECT_THAT(values_of<std::uint8_t>(nested, "point/y"), ElementsAre(0, 1, 2));
  EXPECT_THAT(values_of<std::int64_t>(nested, "id"), ElementsAre(0, 1, 2));
}

TEST(Dataset, SlicesFromEitherEnd) {
  const Dataset all = Dataset::range(6);
  EXPECT_THAT(values_of<std::int64_t>(all.slice(0, -2)), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(values_of<std::int64_t>(all.slice(-2)), ElementsAre(4, 5));
  EXPECT_THAT(values_of<std::int64_t>(all.slice(1, 6).slice(1, 3)), ElementsAre(2, 3));
  EXPECT_THAT(values_of<float>(points().slice(2), "x"), ElementsAre(20, 21));
  const Rank rank{all.slice(4)};
  EXPECT_EQ(drain(rank->scan(2)), (Batches{{0, 1}}));
}

TEST(Dataset, RefusesASliceOutsideIt) {
  const Dataset all = Dataset::range(6);
  EXPECT_THAT(refusal_of(all.slice(0, 7)), HasSubstr("slice(0, 7) is not a range within its 6"));
  EXPECT_THAT(refusal_of(all.slice(-7)), HasSubstr("slice(-7) is not"));
  EXPECT_THAT(refusal_of(all.slice(0, -7)), HasSubstr("slice(0, -7) is not"));
  EXPECT_THAT(refusal_of(all.slice(4, 2)), HasSubstr("slice(4, 2) is not"));
}

TEST(Dataset, IsNamedWhenItIsEmpty) {
  for (const Dataset& empty : {Dataset{}, Dataset::range(0), Dataset::range(3).slice(3),
                               Dataset::from(std::vector<int>{}), Dataset::zip({})}) {
    EXPECT_THAT(refusal_of(empty), HasSubstr("dataset \"train\" is empty"));
  }
}

TEST(Dataset, RefusesWhatMakesNoTable) {
  const Dataset three = Dataset::range(3);
  EXPECT_THAT(refusal_of(Dataset::range(-1)), HasSubstr("negative size"));
  EXPECT_THAT(refusal_of(Dataset::zip({{"x", three}, {"y", Dataset::range(4)}})),
              HasSubstr("dataset \"train\": \"x\" has 3 samples, but \"y\" has 4"));
  EXPECT_THAT(refusal_of(Dataset::zip({{"x", three}, {"x", three}})),
              HasSubstr("two columns named \"x\""));
  EXPECT_THAT(refusal_of(Dataset::zip({{"", three}})), HasSubstr("has no name"));
  for (const int extent : {2, 0, -1}) {
    EXPECT_THAT(refusal_of(Dataset::from(std::vector<float>(5), {extent})),
                HasSubstr("5 values of Dataset::from do not divide into samples of float32["));
  }
}

TEST(Dataset, ListsItsColumnsForAWrongNameOrType) {
  const Rank rank{points()};
  const Batch batch = *rank->scan(1).begin();
  const auto lists_columns = HasSubstr(R"("x" (float32[2]), "y" (uint8))");
  EXPECT_THAT(message_of<Refusal>([&] { return batch.column<float>("z"); }),
              AllOf(HasSubstr(R"(dataset "train" has no column "z")"), lists_columns));
  EXPECT_THAT(message_of<Refusal>([&] { return batch.column<double>("x"); }),
              AllOf(HasSubstr("holds float32, not float64"), lists_columns));
  EXPECT_THAT(message_of<Refusal>([&] { return rank->sample_shape("z"); }), lists_columns);
}

TEST(Shards, NeedNoNameForTheOnlyDataset) {
  const Rank rank{Dataset::range(3)};
  EXPECT_EQ(rank.shards.find({}), rank.shards.find("train"));
  const Shards none{{}, 0, {}};
  EXPECT_EQ(none.find({}), nullptr);
  EXPECT_EQ(none.find("train"), nullptr);
}

TEST(Shards, ListTheNamesForAWrongOne) {
  const Shards shards{{{"a", Dataset::range(1)}, {"b", Dataset::range(2)}}, 0, {}};
  EXPECT_THAT(shards.sizes(), ElementsAre(Pair("a", 1), Pair("b", 2)));
  EXPECT_THAT(message_of<Refusal>([&] { return shards.find("c"); }),
              HasSubstr(R"(no dataset "c". The run has "a", "b")"));
  EXPECT_THAT(message_of<Refusal>([&] { return shards.find({}); }), HasSubstr(R"("a", "b")"));
}

TEST(Shards, RefuseANameThatACheckpointCouldNotStore) {
  for (const char* const name : {"", "caf\xE9"}) {
    EXPECT_THAT(
        message_of<Refusal>([&] { const Shards shards{{{name, Dataset::range(1)}}, 0, {}}; }),
        HasSubstr("cannot name a dataset"));
  }
}

}  // namespace
}  // namespace baton::testing
