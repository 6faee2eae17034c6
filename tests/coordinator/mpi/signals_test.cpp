#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>

#include "session/signals.hpp"
#include "support/mpi.hpp"

namespace baton::testing {
namespace {

class Stopping : public FitTest {
 protected:
  void expect_later_fits_to_stop() {
    for (int i = 0; i < 2; ++i) {
      const Result result = fit(config, [] { ADD_FAILURE() << "train was called"; });
      EXPECT_EQ(result.status, Status::preempted);
    }
    detail::forget_job_stop();
  }
};

std::atomic<int> handled{0};

void count_signal(int /*number*/) { ++handled; }

TEST_F(Stopping, PassesOrdinaryHandlersAndPutsTheProgramsSignalHandlersBack) {
  for (const int number : {SIGUSR1, SIGTERM, SIGINT}) {
    config.trial = std::to_string(number);
    handled = 0;
    const auto before = std::signal(number, count_signal);
    const Result result = fit(config, [&] {
      if (rank() == world_size() - 1) static_cast<void>(std::raise(number));
      EXPECT_FALSE(session::should_checkpoint());
      session::barrier();
      EXPECT_TRUE(session::should_checkpoint());
      try {
        session::report({}, State{});
      } catch (const std::exception&) {
        ADD_FAILURE() << "the stop is a std::exception";
      }
      ADD_FAILURE() << "train went on";
    });
    EXPECT_EQ(result.exit_code(), 75);
    EXPECT_EQ(handled, 0);

    EXPECT_EQ(std::raise(number), 0);
    EXPECT_EQ(handled, 1);
    static_cast<void>(std::signal(number, before));
    if (number != SIGUSR1) expect_later_fits_to_stop();
    finish([] { EXPECT_FALSE(session::should_checkpoint()) << "the old signal is still pending"; });
  }
}

TEST_F(Stopping, ASignalThatComesTooLateForOneFitStopsTheNext) {
  finish([] {
    if (rank() == 0) static_cast<void>(std::raise(SIGTERM));
  });
  expect_later_fits_to_stop();
  finish([] {
    if (rank() == 0) static_cast<void>(std::raise(SIGUSR1));
  });
  EXPECT_EQ(fit(config, [] { session::report({}, State{}); }).exit_code(), 75);
}

TEST_F(Stopping, AStepEndsWhereTheProgramAsksWhetherToSaveThoughItDoesNotReport) {
  config.time_limit = Seconds{8};
  finish([] {
    // If these 3 s counted as one step, two more of them would not fit into the limit.
    const auto end = std::chrono::steady_clock::now() + Seconds{3};
    for (std::array more{true}; more[0]; session::broadcast(more)) {
      EXPECT_FALSE(session::should_checkpoint());
      std::this_thread::sleep_for(std::chrono::milliseconds{20});
      more[0] = std::chrono::steady_clock::now() < end;
    }
    session::report({});
    EXPECT_FALSE(session::should_checkpoint());
  });
}

}  // namespace
}  // namespace baton::testing
