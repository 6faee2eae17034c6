// What a training loop sees of a CSV file. test_csv.py covers the format.
#include <future>

#include "session/data/shard_support.hpp"

namespace baton::testing {
namespace {

using ::testing::HasSubstr;

TEST(Csv, SaysWhyAColumnIsNotNumbersThroughSeveralFilesASliceAndAZip) {
  const Scratch folder;
  spit(folder / "1.csv", "a,b,c,name\n1,2,3,ann\n");
  spit(folder / "2.csv", "a,b,c,name\n1,2,3,bo\n4,5,oops,cy\n");
  const Dataset dataset = Dataset::zip({{"t", Dataset::open(folder / "*.csv").slice(1)}});
  EXPECT_THAT(message_of<Refusal>([&] { return values_of<double>(dataset, "t/c"); }),
              HasSubstr(R"(2.csv" has "oops" on line 3, which is not a number)"));
}

TEST(Csv, NamesTheCallThatFitsAColumn) {
  const Scratch folder;
  spit(folder / "data.csv", "x,n\n0.5,1\n");
  const Dataset dataset = Dataset::open(folder / "data.csv");
  EXPECT_THAT(message_of<Refusal>([&] { return values_of<float>(dataset, "x"); }),
              HasSubstr(R"(Ask for column<double>("x"))"));
  EXPECT_THAT(message_of<Refusal>([&] { return values_of<float>(dataset, "n"); }),
              HasSubstr(R"(Ask for column<std::int64_t>("n"))"));
}

TEST(Csv, GivesShuffledBatchesToSeveralThreadsAtOnce) {
  const Scratch folder;
  std::string text = "id,half\n";
  for (int id = 0; id < 5000; ++id) text += std::to_string(id) + "," + std::to_string(id) + ".5\n";
  spit(folder / "data.csv", text);
  const Rank rank{Dataset::open(folder / "data.csv")};
  std::vector<Batch> batches;
  for (const Batch& batch : rank->batches({.global_size = 50})) batches.push_back(batch);
  ASSERT_EQ(batches.size(), 100U);

  const auto check_every_other = [&](std::size_t first) {
    for (std::size_t step = first; step < batches.size(); step += 2) {
      const Batch& batch = batches[step];
      EXPECT_EQ(copy_of(batch.column<std::int64_t>("id")), copy_of(batch.indices()));
      EXPECT_EQ(batch.column<double>("half").back(),
                static_cast<double>(batch.indices().back()) + 0.5);
    }
  };
  auto other = std::async(std::launch::async, check_every_other, 1);
  check_every_other(0);
  other.get();
}

TEST(Csv, NoticesAFileThatIsRewrittenAtTheSameSize) {
  const Scratch folder;
  spit(folder / "data.csv", "a,b\n1,2\n3,4\n");
  const Rank rank{Dataset::open(folder / "data.csv")};
  spit(folder / "data.csv", "a,b\n1,2\n3,x\n");
  EXPECT_THAT(message_of<Error>([&] { return (*rank->scan(2).begin()).column<std::int64_t>("b"); }),
              HasSubstr("has changed while in use"));
}

}  // namespace
}  // namespace baton::testing
