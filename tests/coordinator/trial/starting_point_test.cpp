#include "starting_point.hpp"

#include <baton/error.hpp>

#include <gmock/gmock.h>

#include <limits>

#include "support/scratch.hpp"

namespace baton::detail {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// A trial whose second attempt was preempted at checkpoint 20.
StartFacts preempted_trial() {
  return {.trial_dir = "/t",
          .record = {.id = "recorded", .attempts = {{.number = 2, .status = Status::preempted}}},
          .journal_attempt = 2,
          .candidates = {"/t/20", "/t/10"},
          .has_own_checkpoints = true,
          .verified = Summary{.iteration = 20, .attempt = 2, .trial_id = "saved"},
          .new_id = "new"};
}

std::string refusal_of(const StartFacts& facts) {
  return baton::testing::message_of<Refusal>([&] { choose_start(facts); });
}

TEST(StartCandidates, AreTheTrialsOwnNewestFirst) {
  EXPECT_THAT(start_candidates("/t", {{1, "a"}, {2, "b"}}, {"damaged_c"}, "other"),
              ElementsAre("b", "a"));
}

TEST(StartCandidates, OfANewTrialAreResumeFromOrNone) {
  EXPECT_THAT(start_candidates("/t", {}, {}, "other"), ElementsAre("other"));
  EXPECT_THAT(start_candidates("/t", {}, {}, {}), IsEmpty());
}

TEST(StartCandidates, AreRefusedIfOnlyDamagedOnesAreLeft) {
  EXPECT_THAT(baton::testing::message_of<Refusal>(
                  [] { start_candidates("/t", {}, {"damaged_a", "damaged_b"}, "other"); }),
              HasSubstr("only damaged checkpoints, such as damaged_b"));
}

TEST(ChooseStart, BeginsANewTrialAtZero) {
  const StartingPoint start = choose_start({.new_id = "new"});
  EXPECT_EQ(start.trial_id, "new");
  EXPECT_EQ(start.attempt, 1);
  EXPECT_EQ(start.iteration, 0);
  EXPECT_FALSE(start.is_resume);
  EXPECT_FALSE(start.has_record);
}

TEST(ChooseStart, ResumesUnderTheRecordedId) {
  const StartingPoint start = choose_start(preempted_trial());
  EXPECT_EQ(start.trial_id, "recorded");
  EXPECT_EQ(start.attempt, 3);
  EXPECT_EQ(start.iteration, 20);
  EXPECT_TRUE(start.is_resume);
  EXPECT_TRUE(start.has_record);
  EXPECT_FALSE(start.is_finished);
}

TEST(ChooseStart, TakesTheIdFromTheCheckpointIfTheRecordIsLost) {
  StartFacts facts = preempted_trial();
  facts.record = {};
  EXPECT_EQ(choose_start(facts).trial_id, "saved");
}

TEST(ChooseStart, NumbersTheAttemptAfterTheHighestThatLeftATrace) {
  StartFacts facts = preempted_trial();
  facts.journal_attempt = 4;
  EXPECT_EQ(choose_start(facts).attempt, 5);
  facts.verified.value().attempt = 6;
  EXPECT_EQ(choose_start(facts).attempt, 7);
  facts.record.attempts.back().number = 8;
  EXPECT_EQ(choose_start(facts).attempt, 9);
}

TEST(ChooseStart, TakesOnlyTheIterationFromAnotherTrialsCheckpoint) {
  const StartingPoint start = choose_start(
      {.candidates = {"/other/20"},
       .verified =
           Summary{
               .iteration = 20, .attempt = 5, .trial_id = "other", .params = Metrics{{"lr", 1}}},
       .params = {{"lr", 2}},
       .new_id = "new"});
  EXPECT_EQ(start.iteration, 20);
  EXPECT_EQ(start.trial_id, "new");
  EXPECT_EQ(start.attempt, 1);
  EXPECT_FALSE(start.is_resume);
}

TEST(ChooseStart, ListsTheDamagedCandidatesBeforeTheGoodOne) {
  StartFacts facts = preempted_trial();
  facts.damage = {"torn"};
  EXPECT_THAT(choose_start(facts).damaged, ElementsAre(::testing::FieldsAre("/t/20", "torn")));
}

TEST(ChooseStart, ReopensAFinishedTrialWhoseLastCheckpointIsDamaged) {
  StartFacts facts = preempted_trial();
  facts.record.attempts.back().status = Status::finished;
  EXPECT_TRUE(choose_start(facts).is_finished);
  facts.damage = {"torn"};
  EXPECT_FALSE(choose_start(facts).is_finished);
}

TEST(ChooseStart, RefusesIfNoCandidateIsGoodAndNamesThree) {
  EXPECT_THAT(refusal_of({.damage = {"a", "b", "c"}}), HasSubstr("is good. a; b; c. Nothing"));
  EXPECT_THAT(refusal_of({.damage = {"a", "b", "c", "d", "e"}}), HasSubstr("c; and 2 more."));
}

TEST(ChooseStart, RefusesAnExportByItsPath) {
  StartFacts facts = preempted_trial();
  facts.damage = {"torn"};
  facts.verified.value().is_export = true;
  EXPECT_THAT(refusal_of(facts), HasSubstr("cannot resume from /t/10: it is an export"));
}

TEST(ChooseStart, RefusesChangedParamsThatMayChangeDoesNotCover) {
  StartFacts facts = preempted_trial();
  facts.verified.value().params = Metrics{{"opt/lr", 0.1}, {"optimizer", "sgd"}};
  facts.params = {{"opt/lr", 0.2}, {"seed", 1}};
  facts.may_change = {"opt"};
  EXPECT_THAT(refusal_of(facts),
              HasSubstr(R"(checkpoint_000020: "optimizer" was "sgd" and is now not set; )"
                        R"("seed" was not set and is now 1. Restore)"));
  facts.may_change = {"opt", "optimizer", "seed"};
  EXPECT_TRUE(choose_start(facts).is_resume);
}

TEST(ChooseStart, ComparesParamsAsTheyAreStored) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  StartFacts facts = preempted_trial();
  facts.verified.value().params = Metrics{{"count", 1}, {"floor", kNan}};
  facts.params = {{"count", 1.0}, {"floor", kNan}};
  EXPECT_TRUE(choose_start(facts).is_resume);
}

}  // namespace
}  // namespace baton::detail
