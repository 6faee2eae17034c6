#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "core/subprocess.hpp"
#include "run/launcher.hpp"

namespace baton::launch {

/// The end of a pipe that never blocks its reader.
class Pipe {
 public:
  /// Makes the pipe, and gives `write_end` its other end. Throws IoError.
  void open(detail::Descriptor& write_end);
  void close() { read_end_.reset(); }
  /// -1 once all writers have closed it.
  [[nodiscard]] int descriptor() const { return read_end_.get(); }
  /// What is in it now, up to 64 KiB.
  std::string read();

 private:
  detail::Descriptor read_end_;
};

/// A running launcher, whose output and errors go through pipes to this process. It has a session
/// of its own: Ctrl-C must not reach it, since mpirun would give the ranks a second to live.
/// Two may live at once, on one thread.
class LauncherProcess {
 public:
  /// Throws Refusal if it cannot be run, and Error if this host is out of resources.
  explicit LauncherProcess(const Command& command);
  LauncherProcess(const LauncherProcess&) = delete;
  LauncherProcess& operator=(const LauncherProcess&) = delete;
  /// Ends it, and every process on this host that descends from it.
  ~LauncherProcess();

  Pipe& output() { return output_; }
  Pipe& errors() { return errors_; }

  /// Kills the processes on this host whose parents have ended. The
  /// launcher waits for them while they hold a rank's output open.
  void kill_orphans() const;
  void signal(int number) const;
  /// As a shell gives it: 128 + n for signal n. Nothing while it runs.
  [[nodiscard]] std::optional<int> exit_code() const;

 private:
  static void reap();
  /// But for those of another launcher.
  [[nodiscard]] std::vector<pid_t> children() const;
  [[nodiscard]] bool has_started(pid_t pid) const;

  static inline std::vector<LauncherProcess*> instances;

  pid_t pid_ = 0;
  Pipe output_;
  Pipe errors_;
  std::optional<int> exit_code_;
  std::vector<pid_t> earlier_children_;  ///< Children that this process had already.
  std::string mark_;                     ///< In the environment of all that it starts.
  bool is_shielded_;                     ///< It blocks SIGTERM, and gets SIGHUP in its place.
};

}  // namespace baton::launch
