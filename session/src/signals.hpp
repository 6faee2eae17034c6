#pragma once

#include <array>
#include <csignal>
#include <cstdint>

namespace baton::detail {

/// What this process has been sent. A second signal means no more than the first, since Slurm
/// delivers SIGTERM twice.
struct Signals {
  bool user = false;       ///< SIGUSR1: stop at the next checkpoint.
  bool terminate = false;  ///< SIGTERM or SIGINT: stop soon, with a checkpoint or without.
};

Signals received_signals();

/// Catches SIGUSR1, SIGTERM and SIGINT while it lives, and then puts the program's handlers back.
class SignalCatcher {
 public:
  SignalCatcher();
  SignalCatcher(const SignalCatcher&) = delete;
  SignalCatcher& operator=(const SignalCatcher&) = delete;
  ~SignalCatcher();

 private:
  std::array<struct sigaction, 3> previous_{};
};

/// For a process that is on its way out.
void ignore_stop_signals();

}  // namespace baton::detail
