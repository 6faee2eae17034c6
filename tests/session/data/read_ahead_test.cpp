#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "session/data/shard_support.hpp"
#include "support/stored_rows.hpp"

namespace baton::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;
using ::testing::SizeIs;

const BatchOptions kOneByOne{.global_size = 1, .shuffle = false};

/// Notes every read of its datasets, and must outlive them.
class Storage {
 public:
  Dataset dataset(StoredRows::Options options) {
    options.before_read = [this, then = options.before_read](std::size_t column,
                                                             detail::Rows read) {
      note(column, read);
      if (then) then(column, read);
    };
    return StoredRows::dataset(options);
  }

  /// Whether a read of that row begins in good time.
  bool reads(std::int64_t row) {
    std::unique_lock lock{mutex_};
    return changed_.wait_for(lock, std::chrono::seconds{30},
                             [&] { return std::ranges::count(rows, row) > 0; });
  }

  // For when the datasets are closed.
  Indices rows;
  std::set<std::size_t> columns;
  std::set<std::thread::id> threads;

 private:
  void note(std::size_t column, detail::Rows read) {
    const std::scoped_lock lock{mutex_};
    rows.insert(rows.end(), read.begin(), read.end());
    columns.insert(column);
    threads.insert(std::this_thread::get_id());
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
};

std::int64_t only_value(const Batch& batch) { return batch.column<std::int64_t>("a").front(); }

TEST(ReadAhead, ReadsEightBatchesAheadAndLeavesThePositionAlone) {
  Storage storage;
  {
    const Rank rank{storage.dataset({.size = 100})};
    auto next = rank->batches(kOneByOne).begin();
    EXPECT_EQ(only_value(*next), 0);
    EXPECT_EQ(only_value(*++next), 1);
    EXPECT_TRUE(storage.reads(9));
    EXPECT_EQ(rank.shards.positions().at("train").number("step"), 2);
  }
  EXPECT_THAT(storage.rows, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
}

TEST(ReadAhead, ReadsFewerLargeBatchesAhead) {
  Storage storage;
  {
    const Rank rank{storage.dataset({.size = 100, .width = 25 << 20})};
    auto next = rank->batches(kOneByOne).begin();
    EXPECT_EQ(next->column<std::uint8_t>("b").size(), 25U << 20U);
    EXPECT_EQ((++next)->step(), 1);
    EXPECT_TRUE(storage.reads(3));
    // Whatever is queued comes before the last read of this scan.
    auto scan = rank->scan(50).begin();
    EXPECT_THAT(scan->column<std::int64_t>("a"), SizeIs(50));
    EXPECT_EQ((++scan)->step(), 1);
    EXPECT_TRUE(storage.reads(99));
  }
  EXPECT_THAT(storage.rows, SizeIs(4 + 100));
}

TEST(ReadAhead, ReadsOnlyWhatThisRankAsksForOnceAndOnOneThread) {
  Storage storage;
  Indices own;
  {
    const Rank rank{storage.dataset({.size = 100}), 3, {.rank = 1, .world_size = 3}};
    for (const Batch& batch : rank->batches({.global_size = 7, .steps = 20})) {
      EXPECT_THAT(batch.column<std::int64_t>("a"), ElementsAreArray(batch.indices()));
      own.insert(own.end(), batch.indices().begin(), batch.indices().end());
    }
  }
  EXPECT_THAT(storage.rows, ::testing::UnorderedElementsAreArray(own));
  EXPECT_THAT(storage.columns, ElementsAre(0));
  EXPECT_THAT(storage.threads, ElementsAre(::testing::Ne(std::this_thread::get_id())));
}

TEST(ReadAhead, ThrowsAnErrorAtTheBatchThatHasIt) {
  Storage storage;
  const Rank rank{storage.dataset({.size = 10, .before_read = [](std::size_t, detail::Rows rows) {
                                     if (rows[0] == 5) throw Error("a bad sector");
                                   }})};
  for (const Batch& batch : rank->batches(kOneByOne)) {
    if (batch.step() == 1) {
      EXPECT_TRUE(storage.reads(6));
    }
    if (batch.step() == 5) {
      EXPECT_THAT(message_of<Error>([&] { only_value(batch); }), HasSubstr("a bad sector"));
    } else {
      EXPECT_EQ(only_value(batch), batch.step());
    }
  }
}

TEST(ReadAhead, EndsWithItsStreamWithoutWaitingForTheStorage) {
  Storage storage;
  std::promise<void> release;
  const auto stall = [released = release.get_future().share()](std::size_t, detail::Rows rows) {
    if (rows[0] == 2) {
      EXPECT_EQ(released.wait_for(std::chrono::seconds{30}), std::future_status::ready);
    }
  };
  {
    const Rank rank{storage.dataset({.size = 100, .before_read = stall})};
    for (const Batch& batch : rank->batches(kOneByOne)) {
      if (only_value(batch) == 1 && storage.reads(2)) break;
    }
    release.set_value();
    // Whatever is still queued comes before the last read of this scan.
    auto scan = rank->scan(50).begin();
    EXPECT_THAT(scan->column<std::int64_t>("a"), SizeIs(50));
    EXPECT_EQ((++scan)->step(), 1);
    EXPECT_TRUE(storage.reads(99));
  }
  EXPECT_THAT(storage.rows, SizeIs(3 + 100));
}

TEST(ReadAhead, FollowsAPositionThatAnotherStreamHasMoved) {
  Storage storage;
  const Rank rank{storage.dataset({.size = 100})};
  auto next = rank->batches(kOneByOne).begin();
  EXPECT_EQ(only_value(*next), 0);
  EXPECT_EQ(only_value(*++next), 1);
  for (const int step : {5, 50}) {
    drain(rank->batches({.global_size = 1, .steps = step, .shuffle = false}));
    EXPECT_EQ(only_value(*++next), step);
  }
}

TEST(ReadAhead, ServesSeveralThreadsAndBatchesThatOutliveTheShard) {
  Storage storage;
  std::vector<Batch> kept;
  {
    const Rank rank{storage.dataset({.size = 50})};
    for (const Batch& batch : rank->scan(1)) {
      auto other = std::async(std::launch::async, [&] { return only_value(batch); });
      EXPECT_EQ(only_value(batch), batch.step());
      EXPECT_EQ(other.get(), batch.step());
      kept.push_back(batch);
    }
  }
  EXPECT_THAT(kept.at(7).column<std::uint8_t>("b"), ElementsAre(0));
  kept.clear();
  EXPECT_THAT(storage.rows, SizeIs(50 + 1));
}

TEST(ReadAhead, LeavesATableThatIsNotThreadSafeToTheProgramsThread) {
  Storage storage;
  {
    const Rank rank{storage.dataset({.size = 20, .is_thread_safe = false})};
    for (const Batch& batch : rank->batches(kOneByOne)) EXPECT_EQ(only_value(batch), batch.step());
  }
  EXPECT_THAT(storage.threads, ElementsAre(std::this_thread::get_id()));
}

}  // namespace
}  // namespace baton::testing
