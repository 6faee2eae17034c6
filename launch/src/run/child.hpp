#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "run/launcher.hpp"

namespace baton::launch {

/// Receives the signals that matter to `baton run` as events, for the rest of the process's life.
class SignalQueue {
 public:
  SignalQueue();
  SignalQueue(const SignalQueue&) = delete;
  SignalQueue& operator=(const SignalQueue&) = delete;
  ~SignalQueue();

  /// Waits for a signal, for `descriptor` (unless it is -1) to be readable, or for the timeout, and
  /// returns the signals that have come.
  std::vector<int> wait(int descriptor, std::chrono::milliseconds timeout);

 private:
  int descriptor_;
};

/// A running launcher, whose standard error is a pipe to this process. It has a session of its own:
/// Ctrl-C must not reach it, since mpirun would give the ranks a second to live.
class Child {
 public:
  /// Throws Error if it cannot be started.
  explicit Child(const Command& command);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  /// Ends it, and every process on this host that descends from it.
  ~Child();

  /// -1 once all writers have closed the pipe.
  [[nodiscard]] int error_pipe() const { return pipe_; }
  /// What is in the pipe now.
  std::string read_errors();

  void signal(int number) const;
  /// As a shell gives it: 128 + n for signal n. Nothing while it runs.
  std::optional<int> exit_code();

 private:
  pid_t pid_ = 0;
  int pipe_ = -1;
  std::optional<int> exit_code_;
  std::vector<pid_t> strangers_;  ///< Children that this process had already.
};

}  // namespace baton::launch
