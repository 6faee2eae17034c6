#pragma once

#include <csignal>
#include <map>

namespace baton::detail {

/// What this process has been sent. A second signal means no more than the first, since Slurm
/// delivers SIGTERM twice.
struct Signals {
  bool user = false;       ///< SIGUSR1: stop at the next checkpoint.
  bool terminate = false;  ///< SIGTERM or SIGINT: stop soon, with a checkpoint or without.
};

/// From any thread. The flags are the process's, as its handlers are; the Attempt reads them.
Signals received_signals();

/// Signals that came too late to stop one `fit` stop the next, unless this is called between them.
void forget_signals();

/// Catches SIGUSR1, SIGTERM and SIGINT while it lives, and then puts the program's handlers back.
class SignalCatcher {
 public:
  /// `baton run` cannot pass SIGTERM through mpirun, and sends SIGUSR2 for it. So under a
  /// `supervisor` that one is caught too, and means the same.
  explicit SignalCatcher(bool supervisor);
  SignalCatcher(const SignalCatcher&) = delete;
  SignalCatcher& operator=(const SignalCatcher&) = delete;
  ~SignalCatcher();

 private:
  std::map<int, struct sigaction> previous_;
};

/// For a rank's child, such as a loader's worker; one that is forked during `fit` starts so. It
/// outlives the signals that a launcher sends to the whole job, since the rank needs it until the
/// last save, but still ends at its parent's SIGTERM.
void leave_signals_to_parent();

/// For a process that is on its way out.
void ignore_stop_signals();

}  // namespace baton::detail
