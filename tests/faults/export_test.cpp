#include <gmock/gmock.h>

#include <cerrno>
#include <numeric>
#include <random>
#include <set>

#include "checkpoint/format/model_export.hpp"
#include "coordinator/settings/settings.hpp"
#include "core/log.hpp"
#include "support/checkpoints.hpp"
#include "support/scratch.hpp"
#include "support/simulated_disk.hpp"
#include "trial/trial.hpp"

namespace baton::testing {
namespace {

TEST(ModelExport, JoinsShardedAndSplitArraysAndTakesNothingButTheModel) {
  std::vector<std::int32_t> split(8'500'003);
  std::iota(split.begin(), split.end(), 0);
  const std::span<std::int32_t> sharded = std::span{split}.subspan(5, 400'001);
  std::array own{10, 11, 12};
  std::string name = "net";
  std::vector<float> nothing;
  std::mt19937 engine{7};
  std::vector<State> states(3);
  const std::array<std::size_t, 4> cuts{0, 0, 123'457, sharded.size()};
  for (std::size_t rank = 0; rank < states.size(); ++rank) {
    states[rank].replicated("model/split", split);
    states[rank].sharded("model/sharded", sharded.subspan(cuts[rank], cuts[rank + 1] - cuts[rank]),
                         {.offset = cuts[rank], .total = sharded.size()});
    states[rank].per_rank("model/own", own[rank]);
    states[rank].replicated("model/name", name);
    states[rank].replicated("model/nothing", nothing);
    states[rank].replicated("model/engine", engine);
    states[rank].replicated("model_optimizer", name);
  }
  const Scratch scratch;
  const Checkpoint source = CheckpointWriter{scratch.path()}.save(states);
  detail::export_model(*detail::CheckpointAccess::stored(source), scratch / "export");
  std::filesystem::remove_all(source.path());

  const Checkpoint exported = Checkpoint::open(scratch / "export");
  EXPECT_EQ(exported.entries().size(), 6);
  std::vector<std::int32_t> split_read;
  std::vector<std::int32_t> sharded_read;
  int own_read = 0;
  std::string name_read;
  std::mt19937 engine_read;
  State state;
  state.replicated("model/split", split_read);
  state.replicated("model/sharded", sharded_read);
  state.per_rank("model/own", own_read);
  state.replicated("model/name", name_read);
  state.replicated("model/nothing", nothing);
  state.replicated("model/engine", engine_read);
  restore_at({2, 3}, exported, state);
  EXPECT_TRUE(split_read == split);
  EXPECT_TRUE(std::ranges::equal(sharded_read, sharded));
  EXPECT_EQ(own_read, 12);
  EXPECT_EQ(name_read, name);
  EXPECT_TRUE(engine_read == engine);
}

/// A trial that died after it had committed checkpoint 2, with the export still that of 1.
class StaleExport : public ::testing::Test {
 protected:
  static constexpr const char* kFolder = "/runs/test/main";
  static constexpr const char* kExport = "/runs/test/main/best_model";

  StaleExport() {
    detail::set_log_level(detail::LogLevel::error);
    SimulatedFileSystem files;
    const detail::ScopedFileSystem scope{files};
    CheckpointWriter writer{kFolder};
    detail::make_directories(detail::Path{kFolder} / "logs");
    for (const std::int64_t iteration : {1, 2}) {
      std::vector<std::int64_t> weights = weights_at(iteration);
      State state;
      state.replicated("model/weights", weights);
      const Checkpoint saved = writer.save(state);
      if (iteration == 1) detail::export_model(*detail::CheckpointAccess::stored(saved), kExport);
    }
    stale_ = files.snapshot().after({});
  }
  ~StaleExport() override { detail::set_log_level(detail::LogLevel::info); }

  static std::vector<std::int64_t> weights_at(std::int64_t iteration) {
    std::vector<std::int64_t> weights(1000, iteration);
    return weights;
  }

  /// Starts the trial and ends it with no report.
  static Disk start(const Disk& disk, Hooks hooks = {}) {
    SimulatedFileSystem files{disk, std::move(hooks)};
    const detail::ScopedFileSystem scope{files};
    {
      detail::Trial trial{detail::Settings{RunConfig{.storage = "/runs",
                                                     .experiment = "test",
                                                     .trial = "main",
                                                     .checkpoints = {.export_best = true}}}
                              .trial_options()};
      trial.choose(detail::StoredCheckpoint{trial.candidates().front()}.summary(), {});
      trial.begin(1, {"host"});
      EXPECT_EQ(trial.end(Status::preempted, "stopped").status, Status::preempted);
      detail::set_log_file({});
    }
    return files.snapshot();
  }

  /// Which checkpoint the export is a whole copy of. Throws if it is of none.
  static std::int64_t exported_on(const Disk& disk) {
    SimulatedFileSystem files{disk};
    const detail::ScopedFileSystem scope{files};
    const Checkpoint exported = Checkpoint::open(kExport);
    detail::CheckpointAccess::stored(exported)->verify();
    std::vector<std::int64_t> weights;
    State state;
    state.replicated("model/weights", weights);
    exported.restore(state);
    EXPECT_EQ(weights, weights_at(exported.iteration()));
    return exported.iteration();
  }

  static void expect_a_start_to_complete(const Disk& disk) {
    const Disk later = start(disk);
    EXPECT_FALSE(later.tree().contains(std::string{kExport} + "/.state.h5.new"));
    EXPECT_EQ(exported_on(later.after({})), 2);
  }

  Disk stale_;
};

TEST_F(StaleExport, IsWholeAfterACrashAtAnyInstantAndTheNextStartCompletesIt) {
  std::vector<Disk> moments;
  start(stale_, {.after = [&](const Operation& operation, const Disk& disk) {
          if (operation.path.starts_with(kExport)) moments.push_back(disk);
        }});
  std::set<std::int64_t> found;
  unsigned seed = 0;
  for (const Disk& moment : moments) {
    std::vector<Disk> outcomes{moment, moment.after({Loss::all, Loss::all}),
                               moment.after({Loss::all, Loss::none}),
                               moment.after({Loss::none, Loss::all})};
    for (int i = 0; i < 6; ++i)
      outcomes.push_back(moment.after({Loss::random, Loss::random, ++seed}));
    for (const Disk& outcome : outcomes) {
      found.insert(exported_on(outcome));
      expect_a_start_to_complete(outcome);
    }
  }
  EXPECT_THAT(found, ::testing::ElementsAre(1, 2));
}

TEST_F(StaleExport, IsWholeWhicheverOperationMeetsAFullDisk) {
  std::vector<Operation> operations;
  start(stale_, {.before = [&](const Operation& operation) {
          if (operation.path.starts_with(kExport)) operations.push_back(operation);
          return Fate{};
        }});
  std::set<std::int64_t> found;
  for (const Operation& failing : operations) {
    for (const bool takes_effect : {false, true}) {
      SCOPED_TRACE(failing.describe());
      // The disk stays full, or the attempt's end would try again and hide what the fault left.
      bool is_full = false;
      const auto fate = [&](const Operation& operation) {
        is_full = is_full || operation == failing;
        const bool fails =
            is_full && operation.kind == failing.kind && operation.path.starts_with(kExport);
        return fails ? Fate{ENOSPC, takes_effect} : Fate{};
      };
      const Disk left = start(stale_, {.before = fate});
      EXPECT_FALSE(left.tree().contains(std::string{kExport} + "/.state.h5.new"));
      found.insert(exported_on(left));
      found.insert(exported_on(left.after({})));
      expect_a_start_to_complete(left);
    }
  }
  EXPECT_THAT(found, ::testing::ElementsAre(1, 2));
}

}  // namespace
}  // namespace baton::testing
