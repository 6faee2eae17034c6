#include "checkpoint/snapshot/warm_up.hpp"

#include <baton/error.hpp>

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace baton::detail {
namespace {

/// Never destroyed, since a program may exit inside a session.
struct Expectation {
  std::atomic<bool> is_wanted = false;
  std::atomic<int> pauses = 0;

  std::mutex mutex;
  std::condition_variable changed;
  DeclaredBytes largest;
};

Expectation& expectation() {
  static Expectation& instance = *new Expectation;
  return instance;
}

std::int64_t total_of(const DeclaredBytes& bytes) {
  return bytes.own + bytes.splittable + bytes.rank_zero;
}

}  // namespace

void expect_state(const DeclaredBytes& bytes) {
  Expectation& expected = expectation();
  if (!expected.is_wanted) return;
  const std::scoped_lock lock{expected.mutex};
  if (total_of(bytes) > total_of(expected.largest)) expected.largest = bytes;
}

WarmUpPause::WarmUpPause() { ++expectation().pauses; }
WarmUpPause::~WarmUpPause() { --expectation().pauses; }

WarmUp::WarmUp(Step step) : step_(std::move(step)) {
  // A forked child could find the mutex locked for ever.
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(nullptr, nullptr, [] { expectation().is_wanted = false; });
  expectation().largest = {};
  expectation().is_wanted = true;
  thread_ = std::thread{[this] { run(); }};
}

void WarmUp::stop() {
  if (!thread_.joinable()) return;
  Expectation& expected = expectation();
  {
    const std::scoped_lock lock{expected.mutex};
    expected.is_wanted = false;
  }
  expected.changed.notify_all();
  thread_.join();
}

void WarmUp::run() {
  constexpr std::chrono::milliseconds kLookEvery{50};
  pthread_setname_np(pthread_self(), "baton-warm-up");
  Expectation& expected = expectation();
  std::unique_lock lock{expected.mutex};
  while (!expected.changed.wait_for(lock, kLookEvery, [&] { return !expected.is_wanted; })) {
    const DeclaredBytes bytes = expected.largest;
    lock.unlock();
    try {
      while (expected.is_wanted && expected.pauses == 0 && step_(bytes)) {
      }
    } catch (const Error&) {
      return;  // There is no memory for it. The save, if one comes, says so.
    }
    lock.lock();
  }
}

}  // namespace baton::detail
