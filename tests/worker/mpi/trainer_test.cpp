// The Trainer's loop, reports, callbacks and state.

#include <csignal>

#include "worker/toy.hpp"

namespace baton::testing::toy {
namespace {

using TrainerLoops = ToyTest;
using TrainerReports = ToyTest;
using TrainerParts = ToyTest;
using Keys = std::map<std::string, std::string>;

TEST_F(TrainerLoops, ByDefaultReportAndSaveAtTheEndOfEachEpoch) {
  finish([] {
    Trainer trainer{{.batches = {.global_size = 4, .epochs = 2}, .train_step = measure}};
    trainer.run();
    EXPECT_THAT(trainer.callback_names(),
                ElementsAre("ProgressCallback", "ReportCheckpointCallback"));
  });
  EXPECT_THAT(series("step"), ElementsAre(3, 6));
  EXPECT_THAT(series("train/loss/epoch"), is_near({0.8, 3.8}));
  EXPECT_THAT(kept(), ElementsAre(1, 2));
}

TEST_F(TrainerLoops, ByStepsEndInsideAnEpochWithAnEvaluationAndACheckpoint) {
  options.batches = {.global_size = 4, .steps = 4};
  options.evaluate_step = measure;
  options.evaluations = {{"valid"}};
  reporting = {};
  finish(attempt());
  EXPECT_THAT(series("step"), ElementsAre(3, 4));
  EXPECT_THAT(series("valid/indices"), ElementsAre(15, 15));
  EXPECT_THAT(kept(), ElementsAre(1, 2));
}

TEST_F(TrainerLoops, AccumulateMicroBatchesAndCallOnceForAnEmptyPart) {
  options.batches = {.global_size = 9, .epochs = 1, .shuffle = false, .micro_size = 2};
  std::vector<std::int64_t> sizes;
  options.train_step = [&](const Batch& part) {
    EXPECT_EQ(counter.steps, part.step());
    sizes.push_back(part.size());
    const double total = measure(part).number("indices");
    return Metrics{{"mean", total / static_cast<double>(part.size())}};  // NaN for an empty part.
  };
  finish([&] {
    attempt()();
    sizes = session::all_gather(sizes);
  });
  EXPECT_THAT(by_step("train/mean"), is_near({4, 9}));
  EXPECT_EQ(std::ranges::count(sizes, 2), 4);
  EXPECT_EQ(std::ranges::count(sizes, 1), 2);
  EXPECT_EQ(std::ranges::count(sizes, 0), world_size() - 1 + std::max(world_size() - 5, 0));
}

TEST_F(TrainerLoops, AStopAtEveryBatchNeitherSkipsNorRepeatsAnEvaluation) {
  std::string seen;
  const auto note_and_stop = [&](char kind) {
    return [&seen, kind](const Batch& batch) {
      seen += kind;
      if (rank() == 0) static_cast<void>(std::raise(SIGUSR1));
      return measure(batch);
    };
  };
  options.train_step = note_and_stop('t');
  options.evaluate_step = note_and_stop('e');
  options.evaluations = {{.dataset = "valid", .every_epochs = 2},
                         {.dataset = "probe", .every_epochs = 0, .every_steps = 4}};
  reporting = {.checkpoint_on = {}, .report_metrics_on = "test_end"};
  for (int stop = 0; stop < 10; ++stop) EXPECT_EQ(fit(config, attempt()).exit_code(), 75);
  finish(attempt());
  EXPECT_EQ(seen, "ttttetteee");
  EXPECT_EQ(history.size(), 3);
  EXPECT_EQ(history.at(1).number("probe/indices"), 3);
  EXPECT_EQ(history.at(2).number("valid/indices"), 15);
}

TEST_F(TrainerLoops, PredictEachSampleOnceInOrder) {
  std::vector<std::int64_t> predicted;
  options = {.predict_step =
                 [&](const Batch& batch) {
                   for (const auto index : session::all_gather(batch.indices())) {
                     predicted.push_back(index);
                   }
                   return Metrics{};
                 },
             .predictions = {{.dataset = "valid", .global_size = 4}}};
  finish(attempt());
  finish(attempt());
  EXPECT_THAT(predicted, ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_F(TrainerLoops, EvaluateOnlyEvenWhereTrainingHadEvaluated) {
  options.evaluate_step = measure;
  options.evaluations = {{"valid"}};
  config.resume_from = finish(attempt()).latest_checkpoint;
  config.trial = "scores";
  options.train_step = {};
  options.evaluate_step = [&](const Batch&) { return Metrics{{"steps", counter.steps}}; };
  finish(attempt());
  finish(attempt());
  EXPECT_THAT(series("valid/steps"), ElementsAre(6));
}

TEST_F(TrainerLoops, AHigherLimitExtendsAFinishedRun) {
  options.windowed = {"loss"};
  options.evaluate_step = measure;
  options.evaluations = {{"valid"}};
  for (const int epochs : {1, 1, 3}) {
    options.batches.epochs = epochs;
    finish(attempt());
  }
  const auto extended = std::pair{journal(), history};
  config.trial = "unbroken";
  finish(attempt());
  EXPECT_TRUE(extended == std::pair(journal(), history));
  EXPECT_EQ(history.size(), 3);
}

TEST_F(TrainerLoops, AnEpochThatAChangeOfOrderCutsShortStaysOutOfTheNext) {
  options.batches.steps = 2;
  finish(attempt());
  options.batches = {.global_size = 4, .epochs = 2, .shuffle = false, .may_change_order = true};
  finish(attempt());
  EXPECT_EQ(history.at(0).number("train/indices/epoch"), 45);
}

TEST_F(TrainerLoops, OneRanksStopHoldsForAllRanksAndLaterAttempts) {
  const AtStepEnd stopper{[](Trainer& trainer) {
    if (rank() == world_size() - 1 && trainer.position().step == 2) trainer.stop_training();
  }};
  finish(attempt_with(stopper));
  EXPECT_EQ(counter.steps, 2);
  finish(attempt());
  EXPECT_EQ(counter.steps, 2);
}

TEST_F(TrainerLoops, RefuseBadOptionsBeforeTheFirstStep) {
  options.evaluate_step = measure;
  EXPECT_THAT(refusal(attempt()), HasSubstr("both evaluations and evaluate_step"));
  options.evaluations = {{"valid"}, {"valid"}};
  EXPECT_THAT(refusal(attempt()), HasSubstr("listed twice"));
  options.evaluations = {{"vaild"}};
  EXPECT_THAT(refusal(attempt()), HasSubstr(R"(no dataset "vaild")"));
  EXPECT_EQ(counter.steps, 0);
}

TEST_F(TrainerReports, AWrongTriggerListsTheRightOnes) {
  const auto lists_them = ThrowsMessage<Refusal>(
      AllOf(HasSubstr(R"("batch_end")"), HasSubstr("epoch_begin"), HasSubstr("predict_end")));
  EXPECT_THAT([] { ReportCheckpointCallback({.checkpoint_on = "batch_end"}); }, lists_them);
  EXPECT_THAT([] { ReportCheckpointCallback({.report_metrics_on = {"epoch_end", "batch_end"}}); },
              lists_them);
}

TEST_F(TrainerReports, BracesMeanWhatTheyLookLike) {
  const auto keys = [](const ReportCheckpointOptions& given) { return given.metrics; };
  EXPECT_EQ(keys({.metrics = {}}), Keys{});
  EXPECT_EQ(keys({.metrics = "a"}), (Keys{{"a", "a"}}));
  EXPECT_EQ(keys({.metrics = {"a"}}), (Keys{{"a", "a"}}));
  EXPECT_EQ(keys({.metrics = {"a", "b"}}), (Keys{{"a", "a"}, {"b", "b"}}));
  EXPECT_EQ(keys({.metrics = {{"a", "b"}}}), (Keys{{"a", "b"}}));
  EXPECT_EQ(keys({.metrics = {{"a", "b"}, {"c", "d"}}}), (Keys{{"a", "b"}, {"c", "d"}}));
  EXPECT_EQ(keys({.metrics = {"a", {"c", "d"}}}), (Keys{{"a", "a"}, {"c", "d"}}));
  EXPECT_NE(keys({.metrics = Keys{{"a", "b"}}}), (Keys{{"b", "a"}}));
  EXPECT_EQ(keys({.metrics = std::vector<std::string>{"a"}}), (Keys{{"a", "a"}}));
}

TEST_F(TrainerReports, HaveAllTheLogsOrTheChosenOnes) {
  options.batches = {.global_size = 10};
  const auto only_report = [&](const MetricChoice& choice) {
    config.trial += "x";
    reporting = {.metrics = choice};
    finish(attempt());
    EXPECT_EQ(journal().size(), 1);
    return journal().at(0);
  };
  const Metrics all{{"epoch", 0},
                    {"step", 1},
                    {"lr", 1.0},
                    {"train/loss", 0.0},
                    {"train/loss/epoch", 0.0},
                    {"train/indices", 45.0},
                    {"train/indices/epoch", 45.0}};
  EXPECT_EQ(only_report({}), all);
  EXPECT_EQ(only_report("lr"), (Metrics{{"lr", 1.0}}));
  EXPECT_EQ(only_report({"lr", "step"}), (Metrics{{"lr", 1.0}, {"step", 1}}));
  EXPECT_EQ(only_report({{"total", "train/indices"}}), (Metrics{{"total", 45.0}}));
}

TEST_F(TrainerReports, AreNeverEmptyAndAKeyThatNeverCameWarns) {
  reporting.metrics = "train/los";
  EXPECT_THAT(log_of(attempt()), AllOf(HasSubstr(R"("train/los")"), HasSubstr(R"("train/loss")")));
  EXPECT_THAT(journal(), SizeIs(2));
  EXPECT_THAT(series("step"), ElementsAre(3, 6));
}

TEST_F(TrainerReports, TheLastCheckpointIsScoredByARenamedMetric) {
  options.batches.steps = 4;
  reporting = {.metrics = {{"score", "train/loss"}}};
  config.checkpoints = {.keep = 1, .metric = "score", .order = Order::max};
  finish(attempt());
  EXPECT_THAT(journal(), ElementsAre(Metrics{{"score", 2.0}}, Metrics{{"score", 3.0}}));
  EXPECT_THAT(kept(), ElementsAre(2));
}

TEST_F(TrainerReports, ARequestThatComesTooLateIsRefused) {
  struct Late final : Callback {
    void on_log(Trainer& trainer, const Metrics& /*report*/) override {
      trainer.request_checkpoint();
    }
  };
  EXPECT_THAT(refusal(attempt_with(Late{})), HasSubstr("in on_log or on_save"));
}

TEST_F(TrainerReports, OneEventMakesOne) {
  options.batches = {.global_size = 4, .steps = 2};
  config.checkpoints.interval = Seconds{1e-9};
  reporting = {"train_batch_end", "train_batch_end", "step"};
  finish(attempt_with(AtStepEnd{[](Trainer& trainer) {
    trainer.request_report({{"own", 7}});
    trainer.request_checkpoint();
  }}));
  EXPECT_THAT(journal(),
              ElementsAre(Metrics{{"own", 7}, {"step", 1}}, Metrics{{"own", 7}, {"step", 2}}));
  EXPECT_THAT(kept(), ElementsAre(1, 2));
}

TEST_F(TrainerParts, ATypeAddedTwiceWarnsAndBothRunInOrder) {
  std::string order;
  const auto note = [&](char name) {
    return AtStepEnd{[&order, name](Trainer&) { order += name; }};
  };
  options.batches.steps = 2;
  EXPECT_THAT(log_of(attempt_with(note('a'), note('b'))), HasSubstr(R"(a second "AtStepEnd")"));
  EXPECT_EQ(order, "abab");
}

TEST_F(TrainerParts, ANameThatIsTakenIsRefused) {
  const EarlyStopping stopping{{.metric = "train/loss"}};
  EXPECT_THAT(refusal(attempt_with(stopping, stopping)), HasSubstr(R"(named "EarlyStopping")"));
  EXPECT_THAT(refusal(attempt([&](Trainer& trainer) { trainer.add_optimizer("sgd", counter); })),
              HasSubstr(R"("optimizer/sgd" already)"));
}

TEST_F(TrainerParts, AreAllInTheCheckpointAndOneThatIsNotIsNamed) {
  int weight = 3;
  std::string notes = "kept";
  const auto add = [&](Trainer& trainer) {
    trainer.add_component("net", State{}.replicated("weight", weight));
    trainer.add_data("diary", State{}.replicated("notes", notes));
  };
  finish(attempt(add));
  weight = 0;
  notes.clear();
  finish(attempt(add));
  EXPECT_EQ(weight, 3);
  EXPECT_EQ(notes, "kept");
  EXPECT_THAT(refusal(attempt_with(EarlyStopping{{.metric = "train/loss"}})),
              HasSubstr(R"("callbacks/EarlyStopping/bad_looks" is not there)"));
}

TEST_F(TrainerParts, OneThatCannotBeSavedOrRestoredIsNamed) {
  bool is_broken = true;
  const auto copy = [&](auto /*values*/) {
    if (is_broken) throw std::runtime_error("the device is gone");
  };
  const auto train = attempt([&](Trainer& trainer) {
    trainer.add_component("net", State{}.replicated("w", external<float>(2, copy, copy)));
  });
  EXPECT_THAT(fit(config, train).error,
              HasSubstr(R"(save the state entry "model/net/w": the device is gone)"));
  is_broken = false;
  finish(train);
  is_broken = true;
  EXPECT_THAT(fit(config, train).error,
              HasSubstr(R"(restore the state entry "model/net/w": the device is gone)"));
}

}  // namespace
}  // namespace baton::testing::toy
