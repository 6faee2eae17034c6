#include <chrono>
#include <limits>

#include "support/mpi.hpp"

namespace baton::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Numbers = std::vector<std::int64_t>;

Numbers iterations_of(const std::vector<Checkpoint>& checkpoints) {
  Numbers iterations;
  iterations.reserve(checkpoints.size());
  for (const Checkpoint& checkpoint : checkpoints) iterations.push_back(checkpoint.iteration());
  return iterations;
}

/// What `action` writes to standard error.
std::string log_of(const std::function<void()>& action) {
  ::testing::internal::CaptureStderr();
  action();
  return ::testing::internal::GetCapturedStderr();
}

/// Epochs of three steps. The state is the list of all samples so far.
class Resuming : public FitTest {
 protected:
  Resuming() { config.datasets["train"] = Dataset::range(10); }

  std::function<void()> until(int steps) {
    return [this, steps] {
      seen.clear();
      State state;
      state.replicated("seen", seen);
      if (const auto checkpoint = session::get_checkpoint()) checkpoint->restore(state);
      for (const Batch& batch :
           session::get_dataset_shard()->batches({.global_size = 4, .steps = steps})) {
        for (const std::int64_t index : session::all_gather(batch.indices())) seen.push_back(index);
        session::report({{"step", batch.step()}}, state);
      }
    };
  }

  Numbers unbroken(int steps) {
    config.trial = "unbroken";
    finish(until(steps));
    config.trial = "";
    EXPECT_GT(std::ssize(seen), 3 * steps);
    return seen;
  }

  /// Expects that `action` changes no file under `path`.
  static void expect_untouched(const fs::path& path, const std::function<void()>& action) {
    const auto before = files_in(path);
    action();
    EXPECT_TRUE(files_in(path) == before);
    MPI_Barrier(MPI_COMM_WORLD);
  }

  Numbers seen;
};

TEST_F(Resuming, AroundAnEpochsEndGivesTheSamplesOfAnUnbrokenRun) {
  const Numbers expected = unbroken(7);
  for (const int steps : {2, 3, 4, 7}) finish(until(steps));
  EXPECT_EQ(seen, expected);
  EXPECT_THAT(kept(), ElementsAre(1, 2, 3, 4, 5, 6, 7));
  EXPECT_EQ(std::ranges::count(slurp(trial_dir() / "metrics.jsonl"), '\n'), 7);
}

TEST_F(Resuming, SurvivesADeletedCheckpointAndAMovedFolder) {
  const Numbers expected = unbroken(4);
  finish(until(3));
  on_root([&] {
    fs::remove_all(trial_dir() / "checkpoints/checkpoint_000002");
    fs::rename(config.storage, folder / "moved");
  });
  config.storage = folder / "moved";
  finish(until(4));
  EXPECT_EQ(seen, expected);
  EXPECT_THAT(kept(), ElementsAre(1, 3, 4));
}

TEST_F(Resuming, AFinishedTrialThatReportsNothingDoesNotChange) {
  const Result first = finish(until(2));
  expect_untouched(trial_dir(), [&] {
    const Result again = finish(until(2));
    EXPECT_EQ(again.metrics, first.metrics);
    EXPECT_EQ(again.latest_checkpoint.value().iteration(), 2);
  });
}

TEST_F(Resuming, FromAnotherRunTakesItsIterationAndPositionAndNeverChangesIt) {
  const Numbers expected = unbroken(5);
  const fs::path other = config.storage / "test/unbroken";
  config.resume_from = other / "checkpoints/checkpoint_000002";
  config.checkpoints.keep = 1;
  config.params = {{"lr", 0.5}};
  expect_untouched(other, [&] { finish(until(4)); });
  EXPECT_THAT(kept(), ElementsAre(4));
  EXPECT_THAT(slurp(trial_dir() / "metrics.jsonl"), ::testing::StartsWith(R"({"iteration": 3,)"));

  config.resume_from = folder / "another";
  EXPECT_THAT(refusal(until(5)), HasSubstr("it began from"));
  config.resume_from = {};
  finish(until(5));
  EXPECT_EQ(seen, expected);
}

TEST_F(Resuming, FromAPathThatIsNoCheckpointIsRefused) {
  config.resume_from = folder / "missing";
  EXPECT_THAT(refusal(until(1)), AllOf(HasSubstr("resume_from"), HasSubstr("missing")));
}

TEST_F(Resuming, WithOtherParamsIsRefusedUnlessTheyMayChange) {
  config.params = {{"lr", 0.5}, {"depth", 3}};
  finish(until(1));
  config.params = {{"lr", 0.25}, {"depth", 3.0}};
  config.may_change = {"l"};
  expect_untouched(trial_dir(), [&] {
    EXPECT_THAT(refusal(until(2)), AllOf(HasSubstr(R"("lr" was 0.5 and is now 0.25)"),
                                         ::testing::Not(HasSubstr("depth"))));
  });
  config.may_change = {"lr"};
  finish(until(2));
  config.may_change = {};
  finish(until(3));
}

TEST_F(Resuming, WithAnotherSeedIsRefused) {
  finish(until(1));
  config.seed = 1;
  EXPECT_THAT(refusal(until(2)), HasSubstr("seed"));
  EXPECT_THAT(kept(), ElementsAre(1));
}

TEST_F(Resuming, ASaveWithoutGetCheckpointIsRefused) {
  finish(until(1));
  EXPECT_THAT(refusal([] { session::report({}, State{}); }), HasSubstr("get_checkpoint()"));
  EXPECT_THAT(kept(), ElementsAre(1));
}

TEST_F(Resuming, WithNoCheckpointStartsOverSaysSoAndKeepsTheOldLines) {
  finish([] { session::report({{"old", true}}); });
  const std::string old = slurp(trial_dir() / "metrics.jsonl");
  const std::string log = log_of([&] { finish(until(1)); });
  EXPECT_EQ(log.find("starts over") != std::string::npos, rank() == 0) << log;
  EXPECT_THAT(slurp(trial_dir() / "metrics.jsonl"), ::testing::Not(HasSubstr("old")));
  EXPECT_EQ(slurp(trial_dir() / "logs/metrics-attempt-1-from-1.jsonl"), old);
}

using Scores = std::vector<std::optional<double>>;

class Manager : public FitTest {
 protected:
  /// A checkpoint for each score. Only the mean over ranks has that value.
  Result save(const Scores& scores) const {  // NOLINT(modernize-use-nodiscard)
    return finish([&] {
      session::get_checkpoint();
      for (const auto& score : scores) {
        const double local = score.value_or(0) * (rank() == world_size() - 1 ? world_size() : 0);
        session::report(score ? Metrics{{"eval", Metrics{{"loss", mean(local)}}}} : Metrics{},
                        State{});
      }
    });
  }
};

TEST_F(Manager, RanksNaNWorstInBothOrders) {
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  for (const Order order : {Order::min, Order::max}) {
    config.trial = order == Order::min ? "min" : "max";
    config.checkpoints = {.keep = 2, .metric = "eval/loss", .order = order};
    EXPECT_EQ(iterations_of(save({kNaN, kNaN, 0.5, kNaN, 0.4}).best_checkpoints),
              (order == Order::min ? Numbers{5, 3} : Numbers{3, 5}));
    EXPECT_THAT(kept(), ElementsAre(3, 5));
  }
}

TEST_F(Manager, KeepsTheBestAndTheLatestAndEveryRankAndALaterReaderAgree) {
  config.checkpoints = {.keep = 2, .metric = "eval/loss", .order = Order::min};
  const Result returned = save({1, std::nullopt, 2, std::nullopt, 3});
  EXPECT_THAT(kept(), ElementsAre(1, 3, 5));
  for (const Result& result : {returned, Result::open(trial_dir())}) {
    EXPECT_EQ(result.exit_code(), 0);
    EXPECT_EQ(result.error, "");
    EXPECT_EQ(result.trial_dir, trial_dir());
    EXPECT_DOUBLE_EQ(result.metrics.number("eval/loss"), 3);
    EXPECT_THAT(iterations_of(result.best_checkpoints), ElementsAre(1, 3));
    EXPECT_EQ(result.best_checkpoint.value().path(), trial_dir() / "checkpoints/checkpoint_000001");
    EXPECT_EQ(result.latest_checkpoint.value().iteration(), 5);
  }
}

TEST_F(Manager, KeepsTheSameAcrossRestartsWithScrambledFileTimes) {
  config.checkpoints = {.keep = 2, .metric = "eval/loss", .order = Order::max};
  for (const double score : {5, 9, 1, 5, 2}) {
    save({score});
    on_root([&] {
      for (const auto& entry : fs::recursive_directory_iterator{trial_dir()}) {
        const std::chrono::hours age{hash_value(entry.path()) % 1000};
        fs::last_write_time(entry, fs::file_time_type::clock::now() - age);
      }
    });
  }
  EXPECT_THAT(kept(), ElementsAre(2, 4, 5));
}

TEST_F(Manager, RefusesToKeepFewerThanOne) {
  for (const int keep : {0, -1}) {
    config.checkpoints.keep = keep;
    EXPECT_THAT(refusal([] {}), HasSubstr("keep is " + std::to_string(keep)));
    EXPECT_FALSE(fs::exists(config.storage));
  }
}

TEST_F(Manager, RefusesAScoreThatIsNoNumber) {
  config.checkpoints.metric = "score";
  EXPECT_THAT(refusal([] { session::report({{"score", "high"}}, State{}); }),
              HasSubstr(R"("score", but its value "high" is not a number)"));
  EXPECT_THAT(kept(), IsEmpty());
}

TEST_F(Manager, WarnsOnceOfAMetricThatNoReportHasAndKeepsAll) {
  config.checkpoints = {.keep = 1, .metric = "loss"};
  const std::string log = log_of([&] { save({3, 2, 1}); });
  EXPECT_EQ(std::ranges::count(log, '\n'), rank() == 0 ? 1 : 0) << log;
  EXPECT_EQ(log.find("\"eval/loss\"") != std::string::npos, rank() == 0) << log;
  EXPECT_THAT(kept(), ElementsAre(1, 2, 3));
}

using Fit = FitTest;

TEST_F(Fit, AnErrorIsTheSameOnEveryRankAndForALaterReader) {
  const Result result = fit(config, [] {
    session::report({{"loss", 1}});
    if (rank() == world_size() - 1) throw std::runtime_error("the loss exploded");
  });
  EXPECT_EQ(result.exit_code(), 1);
  EXPECT_EQ(result.metrics, (Metrics{{"loss", 1}}));
  EXPECT_FALSE(result.latest_checkpoint || result.best_checkpoint);
  EXPECT_THAT(result.error, AllOf(HasSubstr("rank " + std::to_string(world_size() - 1)),
                                  HasSubstr("(iteration 2): the loss exploded")));
  EXPECT_EQ(Result::open(trial_dir()).error, result.error);
}

TEST_F(Fit, CannotBeCalledFromTrain) {
  EXPECT_THAT(refusal([&] { fit(config, [] {}); }), HasSubstr("while it was running"));
}

TEST_F(Fit, OpeningAFolderThatIsNoTrialSaysSo) {
  EXPECT_THAT(message_of<Refusal>([&] { Result::open(folder); }), HasSubstr("is no trial"));
}

}  // namespace
}  // namespace baton::testing
