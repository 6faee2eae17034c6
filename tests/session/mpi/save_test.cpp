#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <numeric>
#include <random>
#include <thread>

#include "support/forwarding_file_system.hpp"
#include "support/mpi.hpp"

namespace baton::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Saves = FitTest;

constexpr std::size_t kLarge = 300'000;  // Elements enough for a rank to write a file of its own.

/// One entry of each kind, whose values all follow from `seed`.
struct Model {
  Model(std::size_t size, int seed)
      : weights(size), slice(size), own(size + rank()), engine(seed + rank()) {
    std::iota(weights.begin(), weights.end(), seed);
    std::iota(slice.begin(), slice.end(), seed + (rank() * size));
    std::iota(own.begin(), own.end(), seed * (rank() + 2));
  }
  bool operator==(const Model&) const = default;

  State state() {
    State state;
    state.replicated("model/weights", weights).per_rank("own", own).per_rank("engine", engine);
    state.sharded("slice", slice,
                  {.offset = rank() * slice.size(), .total = world_size() * slice.size()});
    return state;
  }

  std::vector<int> weights;
  std::vector<std::size_t> slice;
  std::vector<int> own;
  std::mt19937 engine;
};

void expect_restores(std::size_t size, int seed) {
  Model model{size, 0};
  session::get_checkpoint().value().restore(model.state());
  EXPECT_TRUE(model == Model(size, seed));
}

TEST_F(Saves, SmallStateComesBackFromOneFile) {
  const Result result = finish([] { session::report({{"x", 1}}, Model{10, 7}.state()); });
  const Checkpoint& saved = result.latest_checkpoint.value();
  EXPECT_EQ(files_in(saved.path()).size(), 1);
  EXPECT_EQ(saved.world_size(), world_size());
  EXPECT_EQ(saved.metrics(), (Metrics{{"x", 1}}));
  finish([] { expect_restores(10, 7); });
}

TEST_F(Saves, LargeStateComesBackFromRankFiles) {
  const Result result = finish([] { session::report({}, Model{kLarge, 7}.state()); });
  EXPECT_EQ(fs::exists(result.latest_checkpoint.value().path() / "rank-00001.h5"),
            world_size() > 1);
  finish([] { expect_restores(kLarge, 7); });
}

TEST_F(Saves, AreOnDiskOnceWaitedFor) {
  finish([&] {
    session::wait_for_checkpoint();
    session::report({}, Model{kLarge, 1}.state());
    session::wait_for_checkpoint();
    EXPECT_THAT(kept(), ElementsAre(1));
  });
}

TEST_F(Saves, AStateThatDiffersBetweenRanksIsRefused) {
  const auto train = [] {
    std::vector<float> weights(rank() == 0 ? 4 : 5);
    session::report({}, State{}.replicated("weights", weights));
  };
  if (world_size() == 1) {
    finish(train);
    return;
  }
  EXPECT_THAT(refusal(train), AllOf(HasSubstr("weights"), HasSubstr("rank 1 declares")));
  EXPECT_THAT(kept(), IsEmpty());
}

/// A disk on which no checkpoint's file can be created until `open_gate`.
class GatedDisk final : public ForwardingFileSystem {
 public:
  void open_gate() { gate_.set_value(); }

  std::unique_ptr<detail::File> open(const fs::path& path, detail::OpenMode mode) override {
    if (path.native().find(".saving_") != std::string::npos) is_open_.wait();
    return ForwardingFileSystem::open(path, mode);
  }

 private:
  std::promise<void> gate_;
  std::shared_future<void> is_open_ = gate_.get_future();
};

TEST_F(Saves, HoldTheValuesFromTheTimeOfTheCallOnASlowDisk) {
  for (const std::size_t size : {std::size_t{10}, kLarge}) {
    config.trial = std::to_string(size);
    GatedDisk disk;
    const detail::ScopedFileSystem scope{disk};
    finish([&] {
      Model model{size, 7};
      session::report({});
      session::report({}, model.state());
      const Model next{size, 99};
      model = next;  // A copy, so that it is the same memory that changes.
      session::report({});
      EXPECT_FALSE(fs::exists(trial_dir() / "checkpoints/checkpoint_000002"));
      session::barrier();
      disk.open_gate();
    });
    finish([&] { expect_restores(size, 7); });
  }
}

TEST_F(Saves, AreCommittedInTheProgramsLaterCalls) {
  finish([&] {
    session::report({});
    session::report({}, Model{kLarge, 1}.state());
    for (std::array waits{true}; waits[0]; session::broadcast(waits)) {
      waits[0] = !fs::exists(trial_dir() / "checkpoints/checkpoint_000002");
    }
  });
  finish([] { expect_restores(kLarge, 1); });
}

TEST_F(Saves, NeedNoLaterCallFromAProgramThatMakesNoOthers) {
  finish([&] {
    session::report({}, Model{kLarge, 1}.state());
    while (!fs::exists(trial_dir() / "checkpoints/checkpoint_000001")) std::this_thread::yield();
  });
  finish([] { expect_restores(kLarge, 1); });
}

/// Like a client of a network file system that has cached a folder while it was empty.
class StaleListings final : public ForwardingFileSystem {
 public:
  std::vector<std::string> list(const fs::path& path) override {
    if (path.native().find(".saving_") != std::string::npos) return {};
    return ForwardingFileSystem::list(path);
  }
};

TEST_F(Saves, DoNotDependOnSeeingOtherRanksFilesInAListing) {
  StaleListings disk;
  const detail::ScopedFileSystem scope{disk};
  finish([] { session::report({}, Model{kLarge, 7}.state()); });
  finish([] { expect_restores(kLarge, 7); });
}

std::int64_t resident_bytes() {
  ::malloc_trim(0);
  std::int64_t pages = 0;
  std::ifstream{"/proc/self/statm"} >> pages >> pages;
  return pages * ::getpagesize();
}

TEST_F(Saves, TwoHundredBackToBackKeepMemoryFlat) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer holds on to freed memory";
#endif
  config.checkpoints.keep = 1;
  finish([] {
    std::vector<char> own(std::size_t{1} << 20);
    std::int64_t settled = 0;
    std::int64_t most = 0;
    for (int i = 1; i <= 200; ++i) {
      session::report({}, State{}.per_rank("own", own));
      if (i == 20) settled = resident_bytes();
      if (i % 20 == 0) most = std::max(most, resident_bytes());
    }
    EXPECT_LT(most - settled, 8 * std::ssize(own));
  });
  EXPECT_THAT(kept(), ElementsAre(200));
}

class Directories : public FitTest {
 protected:
  void report_source() const { session::report({}, Checkpoint::from_directory(source, true)); }

  fs::path source = folder / ("files-of-" + std::to_string(rank()));
};

TEST_F(Directories, MergeAndMoveIntoTheRun) {
  std::map<std::string, std::string> expected{{"same.txt", "alike"}, {"empty", ""}};
  for (int i = 0; i < world_size(); ++i) expected["deep/er/" + std::to_string(i)] = "own";
  spit(source / "same.txt", "alike");
  spit(source / "empty", "");
  spit(source / "deep/er" / std::to_string(rank()), "own");
  finish([&] {
    report_source();
    EXPECT_TRUE(fs::is_empty(source));
  });
  finish([&] { EXPECT_EQ(files_in(session::get_checkpoint().value().as_directory()), expected); });
}

TEST_F(Directories, MayBeOneFolderThatAllRanksReport) {
  source = folder / "common";
  on_root([&] { spit(source / "inner/model", "weights"); });
  const Result result = finish([&] { report_source(); });
  EXPECT_EQ(slurp(result.latest_checkpoint.value().as_directory() / "inner/model"), "weights");
  EXPECT_THAT(files_in(source), IsEmpty());
}

TEST_F(Directories, NeedComeFromOneRankOnlyAndFromNoneMakeNoCheckpoint) {
  spit(source / "model", std::to_string(rank()));
  const Result result = finish([&] {
    std::optional<Checkpoint> own;
    session::report({}, own);
    if (rank() == world_size() - 1) own = Checkpoint::from_directory(source, true);
    session::report({}, own);
  });
  EXPECT_THAT(kept(), ElementsAre(2));
  EXPECT_EQ(slurp(result.latest_checkpoint.value().as_directory() / "model"),
            std::to_string(world_size() - 1));
}

TEST_F(Directories, OneNameWithOtherBytesIsRefusedAndLeavesAllAsItWas) {
  spit(source / "model", rank() == 0 ? "ours" : "them");
  spit(source / std::to_string(rank()), "own");
  if (world_size() == 1) {
    finish([&] { report_source(); });
    return;
  }
  const auto before = files_in(source);
  EXPECT_THAT(
      refusal([&] { report_source(); }),
      AllOf(HasSubstr("\"model\""), HasSubstr("different bytes"), HasSubstr("iteration 1")));
  EXPECT_EQ(files_in(source), before);
  EXPECT_THAT(kept(), IsEmpty());
}

TEST_F(Directories, ReportingACheckpointsOwnFilesAgainLeavesItWhole) {
  spit(source / "model", "weights");
  finish([&] { report_source(); });
  const Result result = finish([&] {
    source = session::get_checkpoint().value().as_directory();
    report_source();
  });
  EXPECT_THAT(kept(), ElementsAre(1, 2));
  for (const Checkpoint& checkpoint : result.best_checkpoints) {
    EXPECT_EQ(slurp(Checkpoint::open(checkpoint.path()).as_directory() / "model"), "weights");
  }
}

TEST_F(Directories, AFolderThatHoldsTheRunsCheckpointsIsRefused) {
  spit(source / "model", "weights");
  finish([&] { report_source(); });
  for (const fs::path& holder : {config.storage, trial_dir(), trial_dir() / "checkpoints"}) {
    source = holder;
    EXPECT_THAT(refusal([&] {
                  session::get_checkpoint();
                  report_source();
                }),
                HasSubstr("a folder of their own"));
    EXPECT_THAT(kept(), ElementsAre(1));
  }
}

}  // namespace
}  // namespace baton::testing
