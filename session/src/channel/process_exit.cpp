#include "session/channel/process_exit.hpp"

#include <baton/error.hpp>

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>

#include "session/signals.hpp"

namespace baton::detail {
namespace {

/// Never destroyed, since it is needed after static destructors have run.
struct ExitPlan {
  pid_t process = ::getpid();
  void (*finalize)() = nullptr;
  std::function<void(int)> early_handler;
  std::atomic<int> expected_code = 0;
};

ExitPlan& exit_plan() {
  static ExitPlan& plan = *new ExitPlan;
  return plan;
}

void at_process_exit(int code, void* /*unused*/) {
  const ExitPlan& plan = exit_plan();
  if (plan.process != ::getpid()) return;  // A forked child, which is no rank.
  if (plan.early_handler) plan.early_handler(code);
  if (plan.finalize == nullptr) return;

  // A scheduler's second signal must not replace the exit code of a run that has already stopped.
  ignore_stop_signals();
  // Once one rank has exited with a code other than 0, the launcher may kill this one.
  static_cast<void>(std::fflush(nullptr));
  if (code != 0 && code != plan.expected_code) {
    // The other ranks may know nothing of this failure, and never come.
    std::thread{[code] {
      std::this_thread::sleep_for(std::chrono::seconds{2});
      std::_Exit(code);
    }}.detach();
  }
  plan.finalize();
}

ExitPlan& registered_exit_plan() {
  static const bool is_registered = ::on_exit(at_process_exit, nullptr) == 0;
  if (!is_registered) throw Error("cannot arrange to finalize MPI at exit");
  return exit_plan();
}

}  // namespace

void finalize_at_exit(void (*finalize)()) { registered_exit_plan().finalize = finalize; }

void set_early_exit_handler(std::function<void(int)> handler) {
  registered_exit_plan().early_handler = std::move(handler);
}

void expect_exit_code(int code) { exit_plan().expected_code = code; }

}  // namespace baton::detail
