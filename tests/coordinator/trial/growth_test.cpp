// What a save and a resume cost as a trial grows, in file operations and bytes.

#include <baton/trackers.hpp>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

#include "bare_checkpoint.hpp"
#include "checkpoint_manager.hpp"
#include "coordinator/settings/settings.hpp"
#include "core/files.hpp"
#include "support/counting_file_system.hpp"
#include "support/scratch.hpp"
#include "trackers/feeder.hpp"
#include "trial/trial.hpp"

namespace baton::detail {
namespace {

using baton::testing::CountingFileSystem;
using baton::testing::write_bare_checkpoint;

/// Counts calls under checkpoints/ alone, since the lease's heartbeat makes others at any time.
class CheckpointCalls final : public baton::testing::ForwardingFileSystem {
 public:
  std::unique_ptr<File> open(const Path& path, OpenMode mode) override {
    return route(path).open(path, mode);
  }
  FileStatus status(const Path& path) override { return route(path).status(path); }
  std::vector<std::string> list(const Path& path) override { return route(path).list(path); }

  [[nodiscard]] const CountingFileSystem& counts() const { return counts_; }

 private:
  FileSystem& route(const Path& path) {
    if (path.string().find("/checkpoints") == std::string::npos) return posix_file_system();
    return counts_;
  }

  CountingFileSystem counts_;
};

/// A manager whose folder a test may change behind its back.
class ManagedFolder {
 public:
  explicit ManagedFolder(CheckpointConfig config) : config_(std::move(config)) {
    config_.metric = "score";
    config_.order = Order::max;
    // As if the saves came with no time between them.
    manager_.emplace(scratch_.path(), *storage_, config_,
                     [] { return std::chrono::steady_clock::time_point{}; });
  }

  void add_by_hand(std::int64_t iteration, double score) {
    write_bare_checkpoint(store_.folder() / checkpoint_name(iteration), iteration, score);
    scores_[iteration] = score;
  }
  void empty_by_hand(std::int64_t iteration) const {
    std::filesystem::remove(store_.folder() / checkpoint_name(iteration) / kStateFile);
  }
  void remove_by_hand(std::int64_t iteration) const {
    std::filesystem::remove_all(store_.folder() / checkpoint_name(iteration));
  }

  /// Returns what the rules keep of all that the folder held before the pruning.
  Iterations save(std::int64_t iteration, double score) {
    add_by_hand(iteration, score);
    std::vector<Candidate> all;
    for (const std::int64_t each : present()) all.push_back({each, scores_.at(each)});
    const ScopedFileSystem counting{calls_};
    manager_->note_saved(iteration);
    manager_->prune();
    return kept_by(keep_rules(config_), all);
  }

  [[nodiscard]] Iterations present() const { return store_.iterations(); }
  [[nodiscard]] const CountingFileSystem& counts() const { return calls_.counts(); }

 private:
  CheckpointCalls calls_;
  baton::testing::Scratch scratch_;
  CheckpointStore store_{scratch_.path()};
  CheckpointConfig config_;
  std::unique_ptr<TrialStorage> storage_ = open_folder_storage({.folder = scratch_.path()});
  std::optional<CheckpointManager> manager_;
  std::map<std::int64_t, double> scores_;
};

struct SaveCost {
  std::int64_t calls = 0;
  std::int64_t bytes = 0;
  std::int64_t names = 0;
};

/// The mean of 64 saves, in a trial that has `kept` checkpoints at even iterations.
SaveCost cost_of_a_save(const CheckpointConfig& config, std::int64_t kept) {
  constexpr std::int64_t kSaves = 64;
  ManagedFolder folder{config};
  for (std::int64_t i = 1; i < kept; ++i) folder.add_by_hand(2 * i, 0);
  folder.add_by_hand((2 * kept) - 1, -1);  // The first pruning looks at every checkpoint.
  folder.save(2 * kept, 0);
  const CountingFileSystem& counts = folder.counts();
  const SaveCost before{counts.calls(), counts.bytes_read(), counts.names_listed()};
  for (std::int64_t i = 1; i <= kSaves; ++i) folder.save((2 * kept) + i, 0);
  EXPECT_GE(std::ssize(folder.present()), kept);
  return {(counts.calls() - before.calls) / kSaves, (counts.bytes_read() - before.bytes) / kSaves,
          (counts.names_listed() - before.names) / kSaves};
}

TEST(Growth, ASaveThatKeepsAllLooksAtNoOtherCheckpoint) {
  EXPECT_EQ(cost_of_a_save({}, 100).calls, 0);
}

TEST(Growth, ASaveCostsNoMoreBesideALongArchive) {
  const SaveCost few = cost_of_a_save({.archive_every = 2}, 100);
  const SaveCost many = cost_of_a_save({.archive_every = 2}, 1000);
  EXPECT_LE(many.calls, few.calls + 1);
  EXPECT_LE(many.bytes, few.bytes);
  EXPECT_LE(many.names, 33);
}

TEST(Growth, ASaveMakesNoMoreCallsWhenKeepIsLarge) {
  const SaveCost few = cost_of_a_save({.keep = 100}, 100);
  const SaveCost many = cost_of_a_save({.keep = 1000}, 1000);
  EXPECT_LE(many.calls, few.calls);
  EXPECT_LE(many.bytes, few.bytes);
}

std::vector<CheckpointConfig> rules_that_keep_many() {
  return {{.keep = 40},
          {.keep = 3, .keep_last = 40},
          {.keep = 3, .archive_every = 3},
          {.archive_every = 2, .earliest_good_tolerance = 0.1}};
}

TEST(ManyCheckpoints, ArePrunedJustAsIfAllWereRankedAtEachSave) {
  for (const CheckpointConfig& config : rules_that_keep_many()) {
    std::mt19937 random{1};
    ManagedFolder folder{config};
    for (unsigned i = 1; i <= 200; ++i) {
      const Iterations expected = folder.save(i, static_cast<double>(i + (random() % 60)));
      ASSERT_EQ(folder.present(), expected) << i;
    }
  }
}

TEST(ManyCheckpoints, LoseNoneThatARuleKeepsWhileOthersComeAndGoByHand) {
  for (const CheckpointConfig& config : rules_that_keep_many()) {
    std::mt19937 random{2};
    ManagedFolder folder{config};
    for (unsigned i = 1; i <= 300; ++i) {
      const auto score = [&] { return static_cast<double>(i + (random() % 60)); };
      const auto recent = static_cast<std::int64_t>(i - 1 - (random() % std::min(i, 6U)));
      if (random() % 3 == 0) folder.remove_by_hand(2 * recent);
      if (i % 20 == 0) folder.add_by_hand(i + 1, score());
      const Iterations expected = folder.save(2 * std::int64_t{i}, score());
      ASSERT_TRUE(std::ranges::includes(folder.present(), expected)) << i;
    }
  }
}

TEST(ManyCheckpoints, LoseNoneForOnesWhoseFoldersWereEmptied) {
  ManagedFolder folder{{.keep = 40}};
  for (std::int64_t i = 1; i <= 45; ++i) folder.save(i, static_cast<double>(-i));
  for (std::int64_t i = 25; i < 40; ++i) folder.empty_by_hand(i);
  for (std::int64_t i = 46; i < 60; ++i) folder.save(i, static_cast<double>(-i));
  EXPECT_EQ(folder.present().size(), 40 + 15);
}

TEST(ManyCheckpoints, ComeToIncludeOneThatIsAddedByHand) {
  ManagedFolder folder{{.archive_every = 2}};
  for (std::int64_t i = 1; i <= 100; ++i) folder.save(2 * i, 0);
  folder.add_by_hand(7, 1);
  folder.add_by_hand(9, 0);
  for (std::int64_t i = 101; i <= 104; ++i) folder.save(2 * i, 0);
  EXPECT_TRUE(folder.present().contains(7));
  EXPECT_FALSE(folder.present().contains(9));
}

/// Reports 20 iterations after `start` and feeds TensorBoard. Returns how many it was sent.
std::int64_t resume_with_tensorboard(const Settings& settings, std::int64_t start) {
  Trial trial{settings.trial_options()};
  trial.choose(StoredCheckpoint{trial.candidates().front()}.summary(), {});
  trial.begin(1, {"host"});
  Feeder feeder{trackers::tensorboard(), trial.folder()};
  feeder.advance();
  for (std::int64_t i = 1; i <= 20; ++i) trial.record(start + i, {{"loss", 0.5}}, false);
  EXPECT_EQ(trial.end(Status::preempted, "").status, Status::preempted);
  while (feeder.advance() == Feeder::Progress::behind) continue;
  feeder.close();
  set_log_file({});
  EXPECT_EQ(feeder.iteration(), start + 20);
  return feeder.reports_sent();
}

TEST(Growth, AResumeReadsLittleOfAMillionLineJournal) {
  constexpr std::int64_t kLines = 1'000'000;
  const baton::testing::Scratch scratch;
  const Settings settings{{.storage = scratch.path(), .experiment = "long", .trial = "main"}};
  const Path journal = settings.trial_dir() / kJournalFile;
  const auto save = [&](std::int64_t iteration) {
    write_bare_checkpoint(settings.trial_dir() / "checkpoints" / checkpoint_name(iteration),
                          iteration, 0);
  };
  // The history is put in afterwards, since sending it to TensorBoard would take long.
  save(kLines);
  resume_with_tensorboard(settings, kLines);
  std::string history;
  for (std::int64_t i = 1; i <= kLines; ++i) {
    history += R"({"iteration": )" + std::to_string(i);
    history += ", \"time\": 1.0, \"attempt\": 1, \"metrics\": {\"loss\": 0.5}}\n";
  }
  baton::testing::spit(journal, history + baton::testing::slurp(journal));
  save(kLines + 10);

  CountingFileSystem counts{kJournalFile};
  const ScopedFileSystem counting{counts};
  EXPECT_EQ(resume_with_tensorboard(settings, kLines + 10), 20);
  EXPECT_TRUE(path_exists(settings.trial_dir() / "logs" /
                          fmt::format("metrics-attempt-2-from-{}.jsonl", kLines + 11)));
  EXPECT_LT(counts.bytes_read(), 512 << 10);
  RecordProperty("journal_bytes_read", std::to_string(counts.bytes_read()));
}

}  // namespace
}  // namespace baton::detail
