#include "session/signals.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>

namespace baton::detail {
namespace {

constexpr std::array kStopSignals{SIGUSR1, SIGTERM, SIGINT};

std::atomic<bool> got_user{false};
std::atomic<bool> got_terminate{false};
std::atomic<bool> got_gentle_stop{false};

void note_signal(int number) { (number == SIGUSR1 ? got_user : got_terminate).store(true); }

struct sigaction action_for(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigemptyset(&action.sa_mask);
  return action;
}

std::atomic<bool> is_catching{false};

void end_if_from_parent(int number, siginfo_t* sender, void* /*context*/) {
  if (number != SIGTERM || sender->si_pid != ::getppid()) return;
  static_cast<void>(std::signal(number, SIG_DFL));
  static_cast<void>(std::raise(number));
}

}  // namespace

void leave_signals_to_parent() {
  struct sigaction action = action_for(nullptr);
  action.sa_sigaction = end_if_from_parent;
  action.sa_flags |= SA_SIGINFO;
  for (const int number : {SIGUSR1, SIGUSR2, SIGTERM, SIGINT})
    ::sigaction(number, &action, nullptr);
}

Signals received_signals() { return {got_user || got_gentle_stop, got_terminate}; }

void stop_job(bool is_urgent) { (is_urgent ? got_terminate : got_gentle_stop).store(true); }

bool is_job_stopping() { return got_terminate || got_gentle_stop; }

void forget_user_signal() { got_user = false; }

void forget_job_stop() {
  got_terminate = false;
  got_gentle_stop = false;
}

SignalCatcher::SignalCatcher(bool supervisor) {
  [[maybe_unused]] static const int registered = ::pthread_atfork(nullptr, nullptr, [] {
    if (is_catching) leave_signals_to_parent();
  });
  is_catching = true;
  const struct sigaction action = action_for(note_signal);
  for (const int number : kStopSignals) ::sigaction(number, &action, &previous_[number]);
  if (supervisor) ::sigaction(SIGUSR2, &action, &previous_[SIGUSR2]);
}

SignalCatcher::~SignalCatcher() {
  is_catching = false;
  for (const auto& [number, action] : previous_) ::sigaction(number, &action, nullptr);
}

void ignore_stop_signals() {
  const struct sigaction action = action_for(SIG_IGN);
  for (const int number : kStopSignals) ::sigaction(number, &action, nullptr);
}

}  // namespace baton::detail
