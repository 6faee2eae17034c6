#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "core/subprocess.hpp"
#include "run/launcher.hpp"

namespace baton::launch {

/// A running launcher, whose standard error is a pipe to this process. It has a session of its own:
/// Ctrl-C must not reach it, since mpirun would give the ranks a second to live.
class LauncherProcess {
 public:
  /// Throws Refusal if it cannot be run, and Error if this host is out of resources.
  explicit LauncherProcess(const Command& command);
  LauncherProcess(const LauncherProcess&) = delete;
  LauncherProcess& operator=(const LauncherProcess&) = delete;
  /// Ends it, and every process on this host that descends from it.
  ~LauncherProcess();

  /// -1 once all writers have closed the pipe.
  [[nodiscard]] int error_pipe() const { return pipe_.get(); }
  /// What is in the pipe now.
  std::string read_errors();

  void signal(int number) const;
  /// As a shell gives it: 128 + n for signal n. Nothing while it runs.
  std::optional<int> exit_code();

 private:
  pid_t pid_ = 0;
  detail::Descriptor pipe_;
  std::optional<int> exit_code_;
  std::vector<pid_t> earlier_children_;  ///< Children that this process had already.
};

}  // namespace baton::launch
