// The tracker interface, through trackers of a user's own.

#include <atomic>
#include <future>
#include <memory>
#include <stdexcept>
#include <thread>

#include "support/mpi.hpp"

namespace baton::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Recorder : public Tracker {
 public:
  explicit Recorder(Pace pace = Pace::committed, std::string name = "recorder")
      : pace_(pace), name_(std::move(name)) {}

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] Pace pace() const override { return pace_; }

  std::int64_t open(const TrackedRun& opened, std::int64_t cursor) override {
    run = opened;
    if (pace_ == Pace::retracting) {
      std::erase_if(reports, [&](const auto& report) { return report.iteration > cursor; });
    }
    return cursor;
  }
  void log(std::span<const TrackedReport> next) override {
    if (before_log) before_log();
    thread = std::this_thread::get_id();
    reports.insert(reports.end(), next.begin(), next.end());
  }
  void close(const Result& result) override { statuses.push_back(result.status); }

  /// The values of a metric.
  [[nodiscard]] std::vector<double> series(std::string_view key) const {
    std::vector<double> values;
    values.reserve(reports.size());
    for (const TrackedReport& report : reports) values.push_back(report.metrics.number(key));
    return values;
  }

  std::function<void()> before_log;
  TrackedRun run;
  std::vector<TrackedReport> reports;
  std::vector<Status> statuses;
  std::thread::id thread;

 private:
  Pace pace_;
  std::string name_;
};

class Trackers : public FitTest {
 protected:
  std::shared_ptr<Recorder> use(Tracker::Pace pace = Tracker::Pace::committed) {
    auto recorder = std::make_shared<Recorder>(pace);
    config.trackers = {recorder};
    return recorder;
  }

  /// Reports up to `last`, with a checkpoint at every third, and then fails unless it `finishes`.
  [[nodiscard]] Status attempt(int number, int last, bool finishes,
                               const Metrics& more = {}) const {
    const auto train = [&] {
      int iteration = 0;
      State state;
      state.replicated("iteration", iteration);
      if (const auto checkpoint = session::get_checkpoint()) checkpoint->restore(state);
      while (iteration < last) {
        Metrics metrics = more;
        metrics.set("n", ++iteration);
        metrics.set("attempt", number);
        iteration % 3 == 0 ? session::report(metrics, state) : session::report(metrics);
      }
      if (!finishes) throw std::runtime_error("on purpose");
    };
    return fit(config, train).status;
  }

  [[nodiscard]] std::string log_text() const { return slurp(trial_dir() / "logs/rank-00000.log"); }
};

TEST_F(Trackers, GetTheRunOnRankZeroOffTheTrainingThread) {
  const auto recorder = use();
  config.params = {{"lr", 0.5}};
  EXPECT_EQ(attempt(1, 4, true), Status::finished);
  if (rank() != 0) {
    EXPECT_THAT(recorder->reports, IsEmpty());
    return;
  }
  EXPECT_THAT(recorder->series("n"), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(recorder->run.params, config.params);
  EXPECT_EQ(recorder->run.experiment, "test");
  EXPECT_TRUE(std::filesystem::is_directory(recorder->run.folder));
  EXPECT_NE(recorder->thread, std::this_thread::get_id());
  EXPECT_THAT(recorder->statuses, ElementsAre(Status::finished));
}

TEST_F(Trackers, ACommittedOneNeverSeesWhatAResumeTakesBack) {
  const auto recorder = use();
  EXPECT_EQ(attempt(1, 5, false), Status::failed);
  EXPECT_EQ(attempt(2, 7, true), Status::finished);
  if (rank() != 0) return;
  EXPECT_THAT(recorder->series("n"), ElementsAre(1, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT(recorder->series("attempt"), ElementsAre(1, 1, 1, 2, 2, 2, 2));
  EXPECT_THAT(recorder->statuses, ElementsAre(Status::failed, Status::finished));
}

TEST_F(Trackers, ALiveOneGetsNoIterationTwice) {
  const auto recorder = use(Tracker::Pace::live);
  EXPECT_EQ(attempt(1, 5, false), Status::failed);
  EXPECT_EQ(attempt(2, 7, true), Status::finished);
  if (rank() != 0) return;
  EXPECT_THAT(recorder->series("n"), ElementsAre(1, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT(recorder->series("attempt"), ElementsAre(1, 1, 1, 1, 1, 2, 2));
}

TEST_F(Trackers, ARetractingOneEndsWithTheJournal) {
  const auto recorder = use(Tracker::Pace::retracting);
  EXPECT_EQ(attempt(1, 5, false), Status::failed);
  if (rank() == 0) {
    EXPECT_THAT(recorder->series("n"), ElementsAre(1, 2, 3, 4, 5));
  }
  EXPECT_EQ(attempt(2, 4, true), Status::finished);
  if (rank() != 0) return;
  EXPECT_THAT(recorder->series("attempt"), ElementsAre(1, 1, 1, 2));
}

TEST_F(Trackers, TheCursorOutlivesTheTracker) {
  use();
  EXPECT_EQ(attempt(1, 3, true), Status::finished);
  const auto second = use();
  EXPECT_EQ(attempt(2, 5, true), Status::finished);
  if (rank() != 0) return;
  EXPECT_THAT(second->series("n"), ElementsAre(4, 5));
}

TEST_F(Trackers, PhasePrefixesBecomeFoldersUnlessThatKeyIsTaken) {
  const auto recorder = use();
  const Metrics more{{"train_a", 1}, {"eval_b", 2}, {"eval/b", 3}, {"training_c", 4}, {"eval_", 5}};
  EXPECT_EQ(attempt(1, 1, true, more), Status::finished);
  if (rank() != 0) return;
  const Metrics expected{{"train/a", 1}, {"eval_b", 2}, {"eval/b", 3}, {"training_c", 4},
                         {"eval_", 5},   {"n", 1},      {"attempt", 1}};
  EXPECT_THAT(recorder->reports, ElementsAre(::testing::Field(&TrackedReport::metrics, expected)));
}

TEST_F(Trackers, ALineLongerThanABatchArrivesWhole) {
  const auto recorder = use();
  const std::string text(700'000, 'x');
  EXPECT_EQ(attempt(1, 3, true, {{"text", text}}), Status::finished);
  if (rank() != 0) return;
  EXPECT_THAT(recorder->series("n"), ElementsAre(1, 2, 3));
}

TEST_F(Trackers, OneThatThrowsWarnsOnceSparesTheOthersAndCatchesUpLater) {
  const auto broken = use();
  const auto sound = std::make_shared<Recorder>(Tracker::Pace::committed, "sound");
  config.trackers.push_back(sound);
  broken->before_log = [] { throw std::runtime_error("the server is down"); };
  EXPECT_EQ(attempt(1, 3, true), Status::finished);
  broken->before_log = {};
  EXPECT_EQ(attempt(2, 3, true), Status::finished);
  if (rank() != 0) return;
  const std::string log = log_text();
  EXPECT_THAT(log, HasSubstr("the server is down"));
  EXPECT_EQ(log.find("the server is down"), log.rfind("the server is down"));
  EXPECT_THAT(sound->series("n"), ElementsAre(1, 2, 3));
  EXPECT_THAT(broken->series("n"), ElementsAre(1, 2, 3));
}

TEST_F(Trackers, OneThatNeverReturnsIsLeftBehindAndNotEnteredAgain) {
  std::promise<void> release;
  const auto calls = std::make_shared<std::atomic<int>>(0);
  std::weak_ptr<Recorder> watched;
  {
    const auto stuck = use(Tracker::Pace::live);
    stuck->before_log = [calls, released = release.get_future().share()] {
      ++*calls;
      released.wait();
      throw std::runtime_error("too late");
    };
    watched = stuck;
  }
  config.tracker_timeout = Seconds{0.5};
  finish([&] {
    session::report({});
    while (rank() == 0 && *calls == 0) std::this_thread::sleep_for(Seconds{0.01});
  });
  EXPECT_EQ(attempt(2, 3, true), Status::finished);
  release.set_value();
  config.trackers.clear();
  while (!watched.expired()) std::this_thread::sleep_for(Seconds{0.01});
  if (rank() != 0) return;
  EXPECT_EQ(*calls, 1);
  EXPECT_THAT(log_text(), HasSubstr("is still behind after 0.5 s"));
}

TEST_F(Trackers, ASimulationFeedsNone) {
  const auto recorder = use();
  config.checkpoints.simulate = true;
  EXPECT_EQ(attempt(1, 3, true), Status::finished);
  EXPECT_THAT(recorder->statuses, IsEmpty());
  EXPECT_FALSE(std::filesystem::exists(trial_dir()));
}

TEST_F(Trackers, BadNamesAreRefused) {
  config.trackers = {std::make_shared<Recorder>(Tracker::Pace::live, "../up")};
  EXPECT_THAT(refusal([] {}), HasSubstr(R"(the tracker name "../up")"));
  config.trackers = {std::make_shared<Recorder>(), std::make_shared<Recorder>()};
  EXPECT_THAT(refusal([] {}), HasSubstr(R"(two named "recorder")"));
  config.trackers = {nullptr};
  EXPECT_THAT(refusal([] {}), HasSubstr("null"));
}

}  // namespace
}  // namespace baton::testing
