// Which checkpoints are kept, and what removing one may touch.

#include <algorithm>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>

#include "checkpoint/retention.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "support/checkpoints.hpp"
#include "support/scratch.hpp"

namespace baton::detail {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::message_of;
using testing::slurp;
using testing::spit;
constexpr double kNone = std::numeric_limits<double>::quiet_NaN();

struct Retained {
  Iterations kept;
  std::vector<std::int64_t> ranking;
};

/// Prunes after each score, as a run does. Iterations count from 0 here.
Retained retain(const CheckpointConfig& config, const std::vector<double>& scores) {
  std::vector<Candidate> left;
  Iterations kept;
  for (std::int64_t iteration = 0; const double score : scores) {
    left.insert(left.begin(), {iteration++, score});
    kept = kept_by(keep_rules(config), left);
    std::erase_if(left, [&](const Candidate& one) { return !kept.contains(one.iteration); });
  }
  return {kept, rank_candidates(left, config.order.value_or(Order::max))};
}

TEST(Retention, AgreesWithRaysCheckpointManager) {
  std::ifstream cases{BATON_TEST_DATA "/retention.jsonl"};
  int count = 0;
  for (std::string line; std::getline(cases, line); ++count) {
    const auto json = nlohmann::json::parse(line);
    CheckpointConfig config{.order = json["order"] == "min" ? Order::min : Order::max};
    if (!json["keep"].is_null()) config.keep = json["keep"].get<int>();
    std::vector<double> scores;
    for (const auto& score : json["scores"]) {
      scores.push_back(score.is_string() ? std::stod(score.get<std::string>())
                                         : score.get<double>());
    }
    if (json["metric"].is_null()) std::ranges::fill(scores, kNone);

    const Retained retained = retain(config, scores);
    EXPECT_EQ(retained.kept, json["kept"].get<Iterations>()) << line;
    EXPECT_EQ(retained.ranking.front(), json["best"].get<std::int64_t>()) << line;
    EXPECT_EQ(*retained.kept.rbegin(), json["latest"].get<std::int64_t>()) << line;
  }
  EXPECT_EQ(count, 300);
}

TEST(Retention, RanksNaNBelowEveryNumberInBothOrders) {
  const std::vector scores{kNone, kNone, 0.5, kNone, 0.4};
  EXPECT_THAT(retain({.keep = 2, .order = Order::max}, scores).ranking, ElementsAre(2, 4));
  EXPECT_THAT(retain({.keep = 2, .order = Order::min}, scores).ranking, ElementsAre(4, 2));
}

TEST(Retention, GivesNoPlaceToACheckpointWithoutAScore) {
  EXPECT_THAT(retain({.keep = 2U, .order = Order::min}, {0.1, kNone, 0.2, kNone, 0.3}).ranking,
              ElementsAre(0, 2, 4));
}

TEST(Retention, KeepsTheLatestEvenWhenItScoresWorst) {
  EXPECT_THAT(retain({.keep = std::size_t{1}}, {3, 2, 1}).kept, ElementsAre(0, 2));
}

TEST(Retention, GivesATieToTheLater) {
  EXPECT_THAT(retain({.keep = 1}, {0.0, -0.0, -1}).kept, ElementsAre(1, 2));
}

class Store : public ::testing::Test {
 protected:
  Path save_files() {
    spit(scratch_ / "own/model.bin", "weights");
    spit(scratch_ / "own/inner/empty", "");
    fs::create_directory(scratch_ / "own/hollow");
    return writer_.save_directory(scratch_ / "own").path();
  }
  [[nodiscard]] std::vector<std::string> names() const { return list_if_present(store_.folder()); }

  testing::Scratch scratch_;
  testing::CheckpointWriter writer_{scratch_.path()};
  CheckpointStore store_ = writer_.store();
  Path leftover_ = store_.folder() / "leftover_checkpoint_000001";
};

TEST_F(Store, ListsOnlyNamesThatItWouldGive) {
  for (const char* name : {"checkpoint_000002", "checkpoint_1000000", "checkpoint_3", "checkpoint_",
                           "checkpoint_000004.bak", "checkpoint_-00005", "damaged_checkpoint_6"}) {
    fs::create_directory(store_.folder() / name);
  }
  using ::testing::Key;
  EXPECT_THAT(store_.list(), ElementsAre(Key(2), Key(1000000)));
  EXPECT_THAT(store_.list_damaged(), ElementsAre("damaged_checkpoint_6"));
}

TEST_F(Store, PruningRemovesAllThatBatonWrote) {
  const std::vector<float> large(300000);
  const State state = State{}.per_rank("x", large);
  store_.prune(writer_.save(std::vector{state, state}).path());
  store_.prune(save_files());
  EXPECT_THAT(names(), ElementsAre());
}

TEST_F(Store, PruningKeepsFilesThatBatonDidNotWrite) {
  const Path checkpoint = save_files();
  spit(checkpoint / "notes.txt", "mine");
  spit(checkpoint / "files/inner/plot.png", "mine too");
  store_.prune(checkpoint);
  EXPECT_THAT(names(), ElementsAre("leftover_checkpoint_000001"));
  EXPECT_THAT(list_if_present(leftover_), ElementsAre("files", "notes.txt"));
  EXPECT_THAT(list_if_present(leftover_ / "files"), ElementsAre("inner"));
  EXPECT_THAT(list_if_present(leftover_ / "files/inner"), ElementsAre("plot.png"));
}

TEST_F(Store, PruningKeepsWhatTookThePlaceOfAFileOrAFolder) {
  const Path checkpoint = save_files();
  fs::remove(checkpoint / "files/model.bin");
  spit(checkpoint / "files/model.bin/part", "mine");
  fs::remove_all(checkpoint / "files/inner");
  spit(checkpoint / "files/inner", "mine too");
  store_.prune(checkpoint);
  EXPECT_EQ(slurp(leftover_ / "files/model.bin/part"), "mine");
  EXPECT_EQ(slurp(leftover_ / "files/inner"), "mine too");
}

TEST_F(Store, PruningFollowsNoLinkToWhatWasMovedElsewhere) {
  const auto move_and_link = [&](const Path& path, const Path& to) {
    fs::rename(path, to);
    fs::create_directory_symlink(to, path);
  };
  const Path first = save_files();
  const Path second = save_files();
  move_and_link(first / "files", scratch_ / "files");
  move_and_link(second, scratch_ / "whole");
  store_.prune(first);
  store_.prune(second);
  EXPECT_TRUE(store_.list().empty());
  EXPECT_THAT(list_if_present(scratch_ / "files"), ElementsAre("hollow", "inner", "model.bin"));
  EXPECT_EQ(slurp(Checkpoint::open(scratch_ / "whole").as_directory() / "model.bin"), "weights");
}

TEST_F(Store, ClearsUnfinishedSavesAndPruningsAndNothingElse) {
  fs::rename(save_files(), store_.folder() / ".pruning_checkpoint_000001");
  writer_.save(State{});
  spit(store_.folder() / ".saving_000003_1/state.h5", "half");
  spit(store_.folder() / "notes.txt", "mine");
  store_.clear_leftovers();
  EXPECT_THAT(names(), ElementsAre("checkpoint_000002", "notes.txt"));
}

TEST_F(Store, AFileThatNfsKeepsForAReaderOnlyPutsAPruningOff) {
  for (const char* kept : {".nfs0001", "files/inner/.nfs0001"}) {
    const Path checkpoint = save_files();
    const std::string pruning = ".pruning_" + checkpoint.filename().string();
    spit(checkpoint / kept, "still open");
    store_.prune(checkpoint);
    EXPECT_THAT(names(), ElementsAre(pruning));
    fs::remove(store_.folder() / pruning / kept);
    store_.clear_leftovers();
    EXPECT_THAT(names(), ElementsAre());
  }
}

TEST_F(Store, OpeningSaysWhyAPathIsNoCheckpoint) {
  const Path checkpoint = writer_.save(State{}).path();
  const auto complaint = [](const Path& path) {
    return message_of<Refusal>([&] { Checkpoint::open(path); });
  };
  EXPECT_EQ(Checkpoint::open(checkpoint / "").path(), checkpoint);
  EXPECT_THAT(complaint(scratch_ / "none"), HasSubstr("no such folder"));
  EXPECT_THAT(complaint(checkpoint / "state.h5"), HasSubstr("not a folder"));
  EXPECT_THAT(complaint(scratch_.path()), HasSubstr("has no state.h5"));
}

TEST_F(Store, ReadingACheckpointTheWrongWayPointsToTheRightOne) {
  EXPECT_THAT(message_of<Refusal>([&] { Checkpoint::open(save_files()).restore(State{}); }),
              HasSubstr("as_directory()"));
  EXPECT_THAT(message_of<Refusal>([&] { writer_.save(State{}).as_directory(); }),
              HasSubstr("restore()"));
}

TEST(Format1, StillOpensAndVerifies) {
  const Path folder = BATON_TEST_DATA "/format-1/test/main/checkpoints/checkpoint_000010";
  StoredCheckpoint{folder}.verify();
  const Checkpoint checkpoint = Checkpoint::open(folder);
  EXPECT_EQ(checkpoint.iteration(), 10);
  EXPECT_EQ(checkpoint.world_size(), 2);
  std::vector<std::uint64_t> weights;
  checkpoint.restore(State{}.replicated("model/weights", weights));
  ASSERT_EQ(weights.size(), 100);
  EXPECT_EQ(checkpoint.metrics().number("score"), static_cast<double>(weights[0] % 1000));
}

}  // namespace
}  // namespace baton::detail
