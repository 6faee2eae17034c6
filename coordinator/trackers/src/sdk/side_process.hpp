#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/subprocess.hpp"

namespace baton::detail {

/// A child whose standard input and error are a socket to this process. It has a process group of
/// its own, default signals, no other descriptor, and no variable that would make it an MPI rank.
class SideProcess {
 public:
  using Duration = std::chrono::milliseconds;

  /// Looks the program up in the PATH. Throws IoError if it cannot start.
  explicit SideProcess(const std::vector<std::string>& command);
  SideProcess(const SideProcess&) = delete;
  SideProcess& operator=(const SideProcess&) = delete;
  /// Kills its group, and reaps it.
  ~SideProcess();

  /// These two throw Error if nothing moves for `timeout`. If the child has gone, `send` does
  /// nothing, and `receive_line` returns what it had written and then nothing.
  void send(std::string_view bytes, Duration timeout) const;
  std::optional<std::string> receive_line(Duration timeout);

  /// Makes them act as if the child had gone. From any thread.
  void hang_up() const noexcept;

  /// Once it has gone, words such as "was killed by signal 9".
  [[nodiscard]] std::string fate() const;

 private:
  void await(short event, Duration timeout) const;

  Descriptor socket_;
  pid_t pid_ = 0;
  std::string received_;
};

}  // namespace baton::detail
