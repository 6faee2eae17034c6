#include "run/signal_queue.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "core/file_system.hpp"

namespace baton::launch {

SignalQueue::SignalQueue() {
  sigset_t set;
  sigemptyset(&set);
  for (const int number :
       {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCHLD, SIGPIPE}) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    // As under nohup, or in a shell with no job control.
    if ((number == SIGHUP || number == SIGTSTP) && action.sa_handler == SIG_IGN) continue;
    sigaddset(&set, number);
  }
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));  // If it is ignored, exit codes are lost.
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
  queue_.reset(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
  if (queue_.get() < 0) throw detail::IoError("wait for", "signals", errno);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it takes the signals from the queue
std::vector<int> SignalQueue::wait(const std::vector<int>& descriptors,
                                   std::chrono::milliseconds timeout) {
  std::vector<pollfd> requests{{queue_.get(), POLLIN, 0}};
  for (const int descriptor : descriptors) requests.push_back({descriptor, POLLIN, 0});
  ::poll(requests.data(), requests.size(), static_cast<int>(timeout.count()));
  std::vector<int> signals;
  for (signalfd_siginfo info{}; ::read(queue_.get(), &info, sizeof info) > 0;) {
    signals.push_back(static_cast<int>(info.ssi_signo));
  }
  return signals;
}

}  // namespace baton::launch
