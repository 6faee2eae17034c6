#include "sdk/side_process.hpp"

#include <baton/error.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <thread>

namespace baton::detail {
namespace {

std::vector<std::string> variables_without_mpi() {
  constexpr std::array kPrefixes{"OMPI_", "OPAL_", "ORTE_", "PRTE_", "PMI_", "PMIX_", "HYDRA_"};
  std::vector<std::string> kept;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto begins = [&](const char* prefix) { return text.starts_with(prefix); };
    if (std::ranges::none_of(kPrefixes, begins)) kept.emplace_back(text);
  }
  return kept;
}

std::vector<char*> spawn_list(std::vector<std::string>& words) {
  std::vector<char*> list;
  list.reserve(words.size() + 1);
  for (std::string& word : words) list.push_back(word.data());
  list.push_back(nullptr);
  return list;
}

void close_other_descriptors(posix_spawn_file_actions_t& actions) {
#if __GLIBC__ > 2 || __GLIBC_MINOR__ >= 34
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#else
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd", ignored}) {
    const int descriptor = std::stoi(entry.path().filename());
    if (descriptor > STDERR_FILENO) posix_spawn_file_actions_addclose(&actions, descriptor);
  }
#endif
}

/// Returns an error number.
int spawn_apart(std::vector<std::string>& command, int socket, pid_t& pid) {
  auto variables = variables_without_mpi();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, socket, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  close_other_descriptors(actions);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  // Not a session: the kernel may give each of those an equal share of a core, whatever its nice.
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const int error = ::posix_spawnp(&pid, command.front().c_str(), &actions, &attributes,
                                   spawn_list(command).data(), spawn_list(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/// Does not reap. `si_pid` is 0 if it still runs after `patience`. Nothing if the program has
/// reaped it, by waiting for any child or by ignoring SIGCHLD.
std::optional<siginfo_t> await_child(pid_t pid, SideProcess::Duration patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (true) {
    siginfo_t info{};
    if (::waitid(P_PID, static_cast<id_t>(pid), &info, WEXITED | WNOHANG | WNOWAIT) != 0) return {};
    if (info.si_pid != 0 || std::chrono::steady_clock::now() >= deadline) return info;
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
  }
}

}  // namespace

SideProcess::SideProcess(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category());
  }
  const int error = spawn_apart(command, ends[1], pid_);
  ::close(ends[1]);
  if (error != 0) {
    ::close(ends[0]);
    throw std::system_error(error, std::generic_category());
  }
  socket_ = ends[0];
}

SideProcess::~SideProcess() {
  // Until it is reaped, its id cannot be another's.
  if (await_child(pid_, {})) {
    ::kill(-pid_, SIGKILL);
    // One that is stuck in a dead file system must not hold this process too.
    await_child(pid_, std::chrono::seconds{1});
    ::waitpid(pid_, nullptr, WNOHANG);
  }
  ::close(socket_);
}

void SideProcess::await(short event, Duration patience) const {
  pollfd request{socket_, event, 0};
  if (::poll(&request, 1, static_cast<int>(patience.count())) == 0) {
    throw Error(fmt::format("its side process has not answered for {} s", patience.count() / 1000));
  }
}

void SideProcess::send(std::string_view bytes, Duration patience) const {
  while (!bytes.empty()) {
    await(POLLOUT, patience);
    const auto count = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno != EINTR && errno != EAGAIN) {
      return;
    }
  }
}

std::optional<std::string> SideProcess::receive_line(Duration patience) {
  while (received_.find('\n') == std::string::npos) {
    await(POLLIN, patience);
    std::array<char, 4096> buffer{};
    const auto count = ::recv(socket_, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count > 0) {
      received_.append(buffer.data(), static_cast<std::size_t>(count));
    } else if (count == 0 || (errno != EINTR && errno != EAGAIN)) {
      return std::nullopt;
    }
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

void SideProcess::hang_up() const noexcept { ::shutdown(socket_, SHUT_RDWR); }

std::string SideProcess::fate() const {
  const auto info = await_child(pid_, std::chrono::seconds{1});
  if (!info || info->si_pid == 0) return "has gone";
  if (info->si_code == CLD_EXITED) return fmt::format("exited with code {}", info->si_status);
  return fmt::format("was killed by signal {}", info->si_status);
}

}  // namespace baton::detail
