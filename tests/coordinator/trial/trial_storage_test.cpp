#include "trial_storage.hpp"

#include <gmock/gmock.h>

#include <map>
#include <string>

#include "bare_checkpoint.hpp"
#include "support/scratch.hpp"

namespace baton::detail {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// A trial with checkpoints 1 to 3, each with its iteration as its score, and an unfinished save.
class StoredTrial : public ::testing::Test {
 protected:
  StoredTrial() {
    for (const int i : {1, 2, 3}) baton::testing::write_bare_checkpoint(checkpoint(i), i, i);
    baton::testing::spit(unfinished_save() / "rank-00000.h5", "half");
  }

  [[nodiscard]] const Path& folder() const { return scratch_.path(); }
  [[nodiscard]] Path checkpoint(std::int64_t iteration) const {
    return folder() / "checkpoints" / checkpoint_name(iteration);
  }
  [[nodiscard]] Path unfinished_save() const { return folder() / "checkpoints/.saving_000004_1"; }

  [[nodiscard]] std::map<Path, std::string> contents() const {
    std::map<Path, std::string> all;
    for (const auto& entry : std::filesystem::recursive_directory_iterator{folder()}) {
      all[entry.path()] = entry.is_directory() ? "" : baton::testing::slurp(entry.path());
    }
    return all;
  }

  /// Makes every kind of write. Checkpoint 3 is set aside and saved again, and 1 is deleted.
  void simulate_attempt(TrialStorage& storage) const {
    storage.begin({.attempt = 2, .iteration = 2, .damaged = {{checkpoint(3), "torn"}}});
    EXPECT_THAT(storage.checkpoints().list(), ElementsAre(1, 2));
    storage.write_record({.id = "id"});
    storage.media().add("picture", {.png = "png"});
    storage.append(3, {{"score", 30}}, {});
    storage.append(4, {{"score", 40}}, {});
    int published = 0;
    storage.commit({.iteration = 3, .metrics = {{"score", 30}}}, [&] { ++published; });
    EXPECT_EQ(published, 1);
    storage.abort_save([] { ADD_FAILURE() << "a simulation has nothing to discard"; });
    storage.remove_checkpoint(1);
    storage.sync_export();
    EXPECT_TRUE(storage.write_export(*storage.checkpoints().cached().at(3)));
    storage.finish();
  }

 private:
  baton::testing::Scratch scratch_;
};

using SimulatedStorageTest = StoredTrial;
using FolderStorageTest = StoredTrial;

TEST_F(SimulatedStorageTest, ChangesNoFile) {
  const auto before = contents();
  const auto storage = open_simulated_storage(folder());
  simulate_attempt(*storage);
  EXPECT_EQ(contents(), before);
}

TEST_F(SimulatedStorageTest, ListsAndScoresWhatTheFolderWouldHold) {
  const auto storage = open_simulated_storage(folder());
  simulate_attempt(*storage);
  CheckpointCatalog& catalog = storage->checkpoints();
  EXPECT_THAT(catalog.scored(catalog.refresh(), "score"),
              ElementsAre(::testing::FieldsAre(2, 2, true, false, false),
                          ::testing::FieldsAre(3, 30, true, false, false)));
  EXPECT_FALSE(catalog.exists(1));
  EXPECT_TRUE(catalog.exists(3));
}

TEST_F(SimulatedStorageTest, DescribesOnlyWhatIsOnDisk) {
  const auto storage = open_simulated_storage(folder());
  simulate_attempt(*storage);
  Result result;
  storage->describe({.metric = "score", .order = Order::max}, result);
  EXPECT_EQ(result.best_checkpoints.size(), 3);
  EXPECT_EQ(result.best_checkpoint.value().metrics().number("score"), 3);
  EXPECT_FALSE(result.best_model);
}

TEST_F(FolderStorageTest, AbortsASaveEvenIfDiscardingItFails) {
  const auto storage = open_folder_storage({.folder = folder()});
  int discarded = 0;
  storage->abort_save([&] {
    ++discarded;
    throw Error("cannot discard");
  });
  EXPECT_EQ(discarded, 1);
  EXPECT_FALSE(std::filesystem::exists(unfinished_save()));
}

TEST_F(FolderStorageTest, ChangesNoFileOnceItsLeaseIsLost) {
  const auto storage = open_folder_storage({.folder = folder()});
  const StartingPoint start{.attempt = 2, .iteration = 3, .is_resume = true, .is_finished = true};
  storage->begin(start);
  baton::testing::spit(unfinished_save() / "rank-00000.h5", "the next owner's");
  std::filesystem::remove(storage->owner_file());
  const auto before = contents();

  const auto expect_refused = [](const std::function<void()>& write) {
    EXPECT_THAT(baton::testing::message_of<Error>(write), HasSubstr("no longer holds the trial"));
  };
  expect_refused([&] { storage->begin(start); });
  expect_refused([&] { storage->write_record({}); });
  expect_refused([&] { storage->commit({.iteration = 4}, [] { ADD_FAILURE() << "published"; }); });
  expect_refused([&] { storage->remove_checkpoint(1); });
  expect_refused([&] { storage->finish(); });
  storage->abort_save([] { ADD_FAILURE() << "discarded"; });
  EXPECT_EQ(contents(), before);
}

}  // namespace
}  // namespace baton::detail
