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

/// Stops this `fit` and all later ones, as SIGTERM does. Unless it `is_urgent`, the stop waits for
/// a checkpoint however long that takes. From any thread.
void stop_job(bool is_urgent);
[[nodiscard]] bool is_job_stopping();

/// SIGUSR1 stops one `fit`. If it comes too late for that, it stops the next.
void forget_user_signal();
/// For an interactive session, where the user decides what runs next.
void forget_job_stop();

/// Catches SIGUSR1, SIGTERM and SIGINT while it lives, and then puts the program's handlers back.
class SignalCatcher {
 public:
  /// Where `baton run` has no channel to the ranks, it sends SIGUSR2 for SIGTERM, which cannot pass
  /// through mpirun. So under a `supervisor` that one is caught too, and means the same.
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
