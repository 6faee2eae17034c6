#include "data/permutation.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <vector>

namespace baton::detail {
namespace {

using ::testing::ElementsAre;
using Values = std::vector<std::int64_t>;

template <typename Shuffle = Permutation>
Values first(std::int64_t count, const Shuffle& permutation) {
  Values values;
  for (std::int64_t place = 0; place < count; ++place) values.push_back(permutation(place));
  return values;
}

/// Pearson's statistic against equal counts, in standard deviations from what chance gives.
template <typename Key>
double unevenness(const std::map<Key, int>& counts, double cells) {
  double total = 0;
  double squares = 0;
  for (const auto& [key, count] : counts) {
    total += count;
    squares += static_cast<double>(count) * count;
  }
  const double chi_square = (squares * cells / total) - total;
  return std::abs(chi_square - (cells - 1)) / std::sqrt(2 * (cells - 1));
}

// These come from the Python in docs/reference/format.md. Stored positions depend on them: never
// update them.
TEST(Permutation, HasTheValuesOfItsSpecification) {
  EXPECT_THAT(first(10, {10, 0, 0}), ElementsAre(8, 1, 9, 7, 4, 0, 2, 6, 3, 5));
  EXPECT_THAT(first(10, {10, 0, 1}), ElementsAre(8, 3, 6, 9, 1, 7, 5, 4, 2, 0));
  EXPECT_THAT(first(10, {10, 1, 0}), ElementsAre(3, 5, 6, 1, 0, 8, 7, 4, 2, 9));
  EXPECT_THAT(first(3, {64, 7, 0}), ElementsAre(44, 38, 63));
  EXPECT_THAT(first(3, {65, 7, 0}), ElementsAre(49, 50, 47));
  EXPECT_THAT(first(3, {60000, 42, 3}), ElementsAre(23873, 17986, 44143));
  EXPECT_THAT(first(3, {10'000'000'000, std::numeric_limits<std::uint64_t>::max(), 1'000'000}),
              ElementsAre(592900745, 8214365562, 4580058264));
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  EXPECT_EQ(Permutation(kLargest, 1, 2)(kLargest - 1), 1796794946398741114);
}

TEST(Permutation, GivesEachValueOnceAtEverySize) {
  Values sizes(300);
  std::iota(sizes.begin(), sizes.end(), 1);
  sizes.insert(sizes.end(), {4095, 4096, 4097, 60000});
  for (const std::int64_t size : sizes) {
    Values expected(static_cast<std::size_t>(size));
    std::iota(expected.begin(), expected.end(), 0);
    Values values = first(size, {size, 5, size % 3});
    std::ranges::sort(values);
    ASSERT_EQ(values, expected) << "size " << size;
  }
}

TEST(Permutation, MakesAllOrdersOfATinyDatasetEquallyLikely) {
  int orders = 1;
  for (int size = 2; size <= 5; ++size) {
    orders *= size;
    std::map<Values, int> over_epochs;
    std::map<Values, int> over_seeds;
    for (int trial = 0; trial < 12000; ++trial) {
      ++over_epochs[first(size, {size, 0, trial})];
      ++over_seeds[first(size, {size, static_cast<std::uint64_t>(trial), 0})];
    }
    EXPECT_LT(unevenness(over_epochs, orders), 4) << "size " << size;
    EXPECT_LT(unevenness(over_seeds, orders), 4) << "size " << size;
  }
}

TEST(Permutation, SendsNeighboursToAnyPairOfSamples) {
  std::map<Values, int> pairs;
  for (int epoch = 0; epoch < 100'000; ++epoch) ++pairs[first(2, {64, 0, epoch})];
  EXPECT_LT(unevenness(pairs, 64 * 63), 4);
}

TEST(Permutation, SpreadsEachPartOfASortedDatasetOverTheEpoch) {
  const Permutation permutation{60000, 0, 0};
  std::map<std::int64_t, int> cells;
  for (std::int64_t place = 0; place < 60000; ++place) {
    ++cells[(place / 600 * 100) + (permutation(place) / 600)];
  }
  EXPECT_LT(unevenness(cells, 100 * 100), 4);
}

TEST(Permutation, OwesNothingToTheLastEpochOrTheNextSeed) {
  const Permutation base{60000, 0, 0};
  for (const Permutation& other : {Permutation{60000, 0, 1}, Permutation{60000, 1, 0}}) {
    std::map<std::int64_t, int> cells;
    for (std::int64_t place = 0; place < 60000; ++place) {
      ++cells[(base(place) / 600 * 100) + (other(place) / 600)];
    }
    EXPECT_LT(unevenness(cells, 100 * 100), 4);
  }
}

TEST(Permutation, MixesHighAndLowDigitsOfTenBillionSamples) {
  const Permutation permutation{10'000'000'000, 0, 0};
  std::map<std::int64_t, int> high;
  std::map<std::int64_t, int> low;
  for (std::int64_t place = 0; place < 100'000; place += 2) {
    const std::int64_t one = permutation(place);
    const std::int64_t next = permutation(place + 1);
    ++high[(one / 200'000'000 * 50) + (next / 200'000'000)];
    ++low[(one % 64 * 64) + (next % 64)];
  }
  EXPECT_LT(unevenness(high, 50 * 50), 4);
  EXPECT_LT(unevenness(low, 64 * 64), 4);
}

// These too come from the Python in docs/reference/format.md, and must never be updated.
TEST(BlockPermutation, HasTheValuesOfItsSpecification) {
  EXPECT_THAT(first(10, BlockPermutation{10, 3, 0, 0}), ElementsAre(2, 1, 6, 0, 3, 8, 4, 5, 7, 9));
  EXPECT_THAT(first(3, BlockPermutation{60000, 64, 42, 3}), ElementsAre(7851, 47204, 40877));
  EXPECT_EQ(BlockPermutation(60000, 64, 42, 3)(30000), 9072);
  EXPECT_EQ(BlockPermutation(60000, 64, 42, 3)(59999), 43556);
  EXPECT_THAT(first(3, BlockPermutation{10'000'000'000, 4096,
                                        std::numeric_limits<std::uint64_t>::max(), 1'000'000}),
              ElementsAre(6581772111, 7147274080, 1137799717));
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  EXPECT_EQ(BlockPermutation(kLargest, 1000, 1, 2)(kLargest - 1), 3636581204086155996);
  EXPECT_EQ(BlockPermutation(kLargest, kLargest - 1, 1, 2)(kLargest - 1), 1009465091344951299);
}

TEST(BlockPermutation, GivesEachValueOnceAtEverySize) {
  for (const std::int64_t block_size : {1, 2, 3, 7, 1000}) {
    for (std::int64_t size = 1; size < 700; size += 1 + (size / 100)) {
      Values expected(static_cast<std::size_t>(size));
      std::iota(expected.begin(), expected.end(), 0);
      Values values = first(size, BlockPermutation{size, block_size, 5, size % 3});
      std::ranges::sort(values);
      ASSERT_EQ(values, expected) << size << " in blocks of " << block_size;
    }
  }
}

/// The blocks of 100 samples that a cache of the 65 last used must fetch.
int fetches(const Values& samples) {
  Values cache;
  int count = 0;
  for (const std::int64_t sample : samples) {
    if (std::erase(cache, sample / 100) == 0) ++count;
    cache.push_back(sample / 100);
    if (cache.size() > 65) cache.erase(cache.begin());
  }
  return count;
}

TEST(BlockPermutation, FetchesEachBlockAboutOnceAnEpoch) {
  EXPECT_LT(fetches(first(60050, BlockPermutation{60050, 100, 0, 0})), 601 * 1.05);
  EXPECT_GT(fetches(first(60050, Permutation{60050, 0, 0})), 601 * 80);
}

TEST(BlockPermutation, FillsEveryBatchFromManyBlocks) {
  const Values samples = first(60050, BlockPermutation{60050, 100, 0, 0});
  for (std::size_t start = 0; start + 128 <= samples.size(); start += 128) {
    std::set<std::int64_t> blocks;
    for (std::size_t place = start; place < start + 128; ++place)
      blocks.insert(samples[place] / 100);
    ASSERT_GE(blocks.size(), 26U) << "at " << start;
  }
}

TEST(BlockPermutation, PutsAnySampleAtAnyPlaceOverTheEpochs) {
  std::map<std::int64_t, int> cells;
  for (int epoch = 0; epoch < 2000; ++epoch) {
    const BlockPermutation permutation{200, 2, 0, epoch};
    for (std::int64_t place = 0; place < 200; ++place) ++cells[(place * 200) + permutation(place)];
  }
  EXPECT_LT(unevenness(cells, 200 * 200), 4);
}

}  // namespace
}  // namespace baton::detail
