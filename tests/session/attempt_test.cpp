#include "session/attempt.hpp"

#include <baton/error.hpp>

#include <gmock/gmock.h>

#include <string>
#include <vector>

namespace baton::detail {
namespace {

using ::testing::ElementsAre;
using ::testing::ExitedWithCode;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

class Attempts : public ::testing::Test {
 protected:
  Attempts() {
    attempt.set_recorder([this](const Ending& ending) {
      recorded.push_back(ending.message);
      return false;
    });
  }

  Attempt attempt{false};
  std::vector<std::string> recorded;
};

TEST_F(Attempts, OneThatFinishesHasNoEnding) {
  EXPECT_EQ(attempt.state(), Attempt::State::starting);
  attempt.start_running();
  EXPECT_EQ(attempt.state(), Attempt::State::running);
  attempt.end(0);
  EXPECT_EQ(attempt.state(), Attempt::State::ended);
  EXPECT_FALSE(attempt.ending());
}

TEST_F(Attempts, AStopIsThrownUntilTrainHasUnwound) {
  attempt.begin_ending({Ending::Kind::stopped});
  EXPECT_EQ(attempt.state(), Attempt::State::stopping);
  EXPECT_THROW(attempt.throw_if_unwinding(), Stop);
  EXPECT_THROW(attempt.throw_if_unwinding(), Stop);
  attempt.finish_unwinding();
  EXPECT_NO_THROW(attempt.throw_if_unwinding());
  EXPECT_THAT(recorded, IsEmpty());
}

TEST_F(Attempts, AStopCanStillFail) {
  attempt.begin_ending({Ending::Kind::stopped});
  attempt.begin_ending({Ending::Kind::failed, "the disk is full"});
  EXPECT_EQ(attempt.state(), Attempt::State::failing);
  EXPECT_THAT(recorded, ElementsAre("the disk is full"));
}

TEST_F(Attempts, TheFirstFailureStays) {
  attempt.begin_ending({Ending::Kind::refused, "first"});
  attempt.begin_ending({Ending::Kind::failed, "second"});
  attempt.begin_ending({Ending::Kind::stopped});
  EXPECT_THAT([&] { attempt.throw_if_unwinding(); }, ThrowsMessage<Refusal>("first"));
  EXPECT_THAT(recorded, ElementsAre("first"));
}

TEST_F(Attempts, AStopOfTheJobOutlastsTheAttemptThatItEnded) {
  EXPECT_FALSE(received_signals().terminate);
  stop_job(true);
  attempt.end(75);
  EXPECT_TRUE(received_signals().terminate);
  EXPECT_TRUE(Attempt::follows_stop());
  forget_job_stop();
  EXPECT_FALSE(Attempt::follows_stop());
}

TEST_F(Attempts, ASecondAtTheSameTimeIsRefused) { EXPECT_THROW(Attempt{false}, Refusal); }

TEST_F(Attempts, AnAbortPrintsItsReasonAndExits) {
  attempt.set_recorder({});
  EXPECT_EXIT(attempt.abort_process({Ending::Kind::failed, "it hangs"}, 7), ExitedWithCode(7),
              "it hangs");
}

}  // namespace
}  // namespace baton::detail
