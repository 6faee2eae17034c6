// Windows, learning rates, and the callbacks that steer by metrics.

#include <numbers>

#include "worker/toy.hpp"

namespace baton::testing::toy {
namespace {

using Reducing = FitTest;
using LearningRates = ToyTest;
using TrainerStops = ToyTest;

class SlidingWindows : public ToyTest {
 protected:
  SlidingWindows() { options.windowed = {"loss"}; }

  /// Batches of one size, so that steps weigh the same.
  void run_until(int steps, int window) {
    options.batches = {.global_size = 5, .steps = steps};
    options.window = window;
    reporting.checkpoint_on = {};
    finish(attempt());
  }
};

TEST_F(Reducing, KeepsTheWeightOfAllRanksAndReportsNothing) {
  const double n = world_size();
  const Result result = finish([&] {
    const Metrics all = session::reduce(
        {{"mean", mean(7, rank() + 1)}, {"sum", sum(2)}, {"max", max(rank())}, {"plain", rank()}});
    EXPECT_EQ(all, (Metrics{{"mean", mean(7, n * (n + 1) / 2)},
                            {"sum", sum(2 * n)},
                            {"max", max(n - 1)},
                            {"plain", 0}}));
  });
  EXPECT_TRUE(result.metrics.empty());
}

TEST_F(SlidingWindows, AreOneEpochLongByDefaultAndWeighBySamples) {
  options.windowed = {"loss", "indices"};
  finish(attempt());
  EXPECT_THAT(by_step("train/loss/window"), is_near({0, 0.5, 0.8, 2, 3.2, 3.8}));
  EXPECT_EQ(by_step("train/indices/window").at(5), 45);
}

TEST_F(SlidingWindows, WarnOfAKeyThatNoStepReturned) {
  options.windowed = {"loss", "train/loss"};
  EXPECT_THAT(log_of(attempt()), AllOf(HasSubstr(R"(windowed has "train/loss")"),
                                       ::testing::Not(HasSubstr(R"(windowed has "loss")"))));
}

TEST_F(SlidingWindows, NeedALengthOnAnEndlessStream) {
  options.batches.epochs = endless;
  EXPECT_THAT(refusal(attempt()), HasSubstr("TrainerOptions::window must give"));
  options.window = 2;
  finish(attempt_with(AtStepEnd{[](Trainer& trainer) {
    if (trainer.position().step == 2) trainer.stop_training();
  }}));
  EXPECT_EQ(by_step("train/loss/window").at(1), 0.5);
}

TEST_F(SlidingWindows, KeepTheirNewestValuesWhenTheLengthChanges) {
  run_until(7, 4);
  run_until(8, 2);
  EXPECT_DOUBLE_EQ(by_step("train/loss/window").back(), (6 + 7) / 2.0);
  run_until(9, 5);
  EXPECT_DOUBLE_EQ(by_step("train/loss/window").back(), (6 + 7 + 8) / 3.0);
  run_until(12, 5);
  EXPECT_DOUBLE_EQ(by_step("train/loss/window").back(), (7 + 8 + 9 + 10 + 11) / 5.0);
}

TEST_F(SlidingWindows, MatchANaiveMeanWhileNaNAndAHugeValuePassThrough) {
  Reals values(23);
  for (double i = 0; double& value : values) value = std::sin(++i);
  values[4] = kNotANumber;
  values[12] = 1e300;
  options.train_step = losses(values);
  for (const int length : {1, 3, 5, 40}) {
    config.trial = std::to_string(length);
    run_until(23, length);
    const Reals found = by_step("train/loss/window");
    for (int end = 1; end <= 23; ++end) {
      const int count = std::min(end, length);
      const double naive = std::reduce(values.begin() + end - count, values.begin() + end) / count;
      EXPECT_THAT(found.at(static_cast<std::size_t>(end - 1)),
                  ::testing::NanSensitiveDoubleNear(naive, std::fmax(1, naive) * 1e-12))
          << "length " << length << ", step " << end;
    }
  }
}

TEST_F(LearningRates, AreReadSetLoggedAndRestoredAcrossOptimizersAndGroups) {
  Counter head{{2, 3}};
  finish(attempt([&](Trainer& trainer) {
    trainer.add_optimizer("head", head);
    EXPECT_THAT(trainer.learning_rates(), ElementsAre(1, 2, 3));
    trainer.set_learning_rates({4});
    EXPECT_THAT(trainer.learning_rates(), ElementsAre(4, 4, 4));
    trainer.set_learning_rates({5, 6, 7});
    trainer.set_learning_rates({8, 9}, "head");
    EXPECT_THAT(trainer.learning_rates("sgd"), ElementsAre(5));
    EXPECT_THROW(trainer.set_learning_rates({1, 2}), Refusal);
    EXPECT_THROW(trainer.set_learning_rates({kNotANumber}), Refusal);
    EXPECT_THAT([&] { trainer.set_learning_rates({1}, "adam"); },
                ThrowsMessage<Refusal>(HasSubstr(R"("sgd", "head")")));
  }));
  EXPECT_EQ(by_step("lr/sgd").back(), 5);
  EXPECT_EQ(by_step("lr/head/1").back(), 9);

  const auto resume = attempt([&](Trainer& trainer) { trainer.add_optimizer("head", head); });
  head = Counter{{8, 3}};
  finish(resume);
  EXPECT_THAT(head.rates, ElementsAre(8, 3));
  head = Counter{};
  EXPECT_THAT(refusal(resume), HasSubstr(R"(the optimizer "head" has 1 groups)"));
}

TEST_F(LearningRates, FollowEachScheduleByStepAndByEpoch) {
  reporting.checkpoint_on = {};
  const auto rates = [&](Schedule factor, Per per = Per::step) {
    config.trial += "x";
    finish(attempt_with(LearningRateSchedule{{std::move(factor), per}}));
    return by_step("lr");
  };
  const double bend = std::numbers::sqrt2 / 4;
  EXPECT_THAT(rates(schedules::warm_up(4)), is_near({0.25, 0.5, 0.75, 1, 1, 1}));
  EXPECT_THAT(rates(schedules::step(2, 0.1)), is_near({1, 1, 0.1, 0.1, 0.01, 0.01}));
  EXPECT_THAT(rates(schedules::cosine(4)), is_near({1, 0.5 + bend, 0.5, 0.5 - bend, 0, 0}));
  EXPECT_THAT(rates(schedules::warm_up(2, schedules::cosine(2, 0.2))),
              is_near({0.5, 1, 1, 0.6, 0.2, 0.2}));
  EXPECT_THAT(rates([](std::int64_t i) { return static_cast<double>(i % 3); }),
              is_near({0, 1, 2, 0, 1, 2}));
  EXPECT_THAT(rates(schedules::step(1, 0.5), Per::epoch), is_near({1, 1, 1, 0.5, 0.5, 0.5}));
  EXPECT_THROW(schedules::warm_up(0), Refusal);
  EXPECT_THROW(schedules::step(1, -1), Refusal);
}

TEST_F(LearningRates, AScheduleForOneOptimizerMultipliesWithOneForAll) {
  Counter head{{2, 4}};
  options.batches.steps = 3;
  finish(attempt([&](Trainer& trainer) {
    trainer.add_optimizer("head", head);
    trainer.add_callback(LearningRateSchedule{{schedules::step(1, 0.5)}});
    trainer.add_callback(LearningRateSchedule{{schedules::step(1, 3), Per::step, "head"}});
  }));
  EXPECT_THAT(counter.rates, is_near({0.25}));
  EXPECT_THAT(head.rates, is_near({4.5, 9}));
}

TEST_F(LearningRates, APlateauScalesTheRestOfAScheduleAcrossResumes) {
  options.train_step = losses({5, 4, 4, 4, 3, 3});
  for (int epochs = 1; epochs <= 6; ++epochs) {
    options.batches = {.global_size = 10, .epochs = epochs};
    finish(attempt_with(LearningRateSchedule{{schedules::step(1, 0.5)}},
                        ReduceOnPlateau{{.plateau = {.metric = "train/loss", .patience = 2}}}));
  }
  EXPECT_THAT(by_step("lr"), is_near({1, 0.5, 0.25, 0.125, 0.00625, 0.003125}));
}

TEST_F(LearningRates, FollowARateThatTheProgramHasChangedUnderASchedule) {
  for (const auto& [steps, given] : {std::pair{2, 1.0}, {4, 0.1}, {5, 0.1}}) {
    options.batches.steps = steps;
    finish(attempt([&](Trainer& trainer) {
      counter.rates = {given};
      trainer.add_callback(LearningRateSchedule{{schedules::step(1, 0.5)}});
    }));
  }
  EXPECT_THAT(by_step("lr"), is_near({1, 0.5, 0.025, 0.0125, 0.00625}));
}

TEST_F(TrainerStops, NotWhileAnAccuracyRises) {
  options.train_step = [](const Batch& batch) { return Metrics{{"accuracy", batch.step()}}; };
  options.batches = {.global_size = 10, .epochs = 5};
  finish(attempt_with(EarlyStopping{{.metric = "train/accuracy", .patience = 1}}));
  EXPECT_EQ(counter.steps, 5);
  EXPECT_THROW(EarlyStopping({.metric = "train/score"}), Refusal);
}

TEST_F(LearningRates, APlateauGoesNoLowerThanTheLeastRate) {
  options.batches = {.global_size = 10, .epochs = 4};
  finish(attempt_with(ReduceOnPlateau{
      {.plateau = {.metric = "train/loss", .patience = 1}, .factor = 0.5, .least_rate = 0.3}}));
  EXPECT_THAT(counter.rates, ElementsAre(0.3));
}

TEST_F(TrainerStops, EarlyStaysStopped) {
  options.batches = {.global_size = 10, .epochs = 8};
  options.train_step = losses({1, 2, 2.05, kNotANumber, 9, 9, 9, 9});
  const EarlyStopping stopping{
      {.metric = "train/loss", .order = Order::max, .patience = 2, .least_change = 0.1}};
  EXPECT_THAT(log_of(attempt_with(stopping)), HasSubstr("stopping early after step 4"));
  const auto before = kept();
  options.batches.epochs = 100;
  finish(attempt_with(stopping));
  EXPECT_EQ(counter.steps, 4);
  EXPECT_EQ(kept(), before);
}

TEST_F(TrainerStops, EarlyWarnsOfAMetricThatNeverCame) {
  EXPECT_THAT(log_of(attempt_with(EarlyStopping{{.metric = "valid/loss"}})),
              HasSubstr(R"("valid/loss", which was never in the logs)"));
}

TEST_F(TrainerStops, OnANonFiniteLossOfOneRankLeavesTheLastGoodCheckpoint) {
  reporting.checkpoint_on = "train_batch_end";
  const double bad = rank() == 0 ? std::numeric_limits<double>::infinity() : 1;
  options.train_step = losses({3, 2, bad});
  const Result result = fit(config, attempt_with(StopOnNonFinite{}));
  EXPECT_EQ(result.exit_code(), 1);
  EXPECT_THAT(result.error, HasSubstr("train/loss is inf at step 3"));
  EXPECT_THAT(kept(), ElementsAre(1, 2));

  options.train_step = measure;
  finish(attempt_with(StopOnNonFinite{}));
  EXPECT_THAT(series("train/loss"), ElementsAre(3, 2, 2, 3, 4, 5));
}

TEST_F(TrainerStops, BeforeSavingWeightsThatAFiniteLossHasLeftNonFinite) {
  reporting.checkpoint_on = "train_batch_end";
  Reals weights{1, -std::numeric_limits<double>::infinity()};  // The second is a mask's.
  const Result result = fit(config, attempt([&](Trainer& trainer) {
                              trainer.add_component("net", State{}.replicated("weights", weights));
                              trainer.add_callback(AtStepEnd{[&](Trainer& now) {
                                if (now.position().step == 3) weights[0] = kNotANumber;
                              }});
                              trainer.add_callback(StopOnNonFinite{});
                            }));
  EXPECT_THAT(result.error, HasSubstr("model/net/weights"));
  EXPECT_THAT(kept(), ElementsAre(1, 2));
}

TEST_F(TrainerStops, ByDefaultWithEveryEvaluationInTheJournal) {
  options.default_callbacks = true;
  options.evaluate_step = measure;
  options.evaluations = {{.dataset = "valid", .every_steps = 2}};
  finish([&] { Trainer{options}.run(); });
  EXPECT_THAT(series("step"), ElementsAre(2, 3, 4, 6));
  EXPECT_THAT(series("valid/loss"), SizeIs(4));
  EXPECT_THAT(kept(), SizeIs(4));
}

}  // namespace
}  // namespace baton::testing::toy
