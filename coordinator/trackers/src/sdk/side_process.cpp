#include "sdk/side_process.hpp"

#include <baton/error.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "core/file_system.hpp"
#include "core/process.hpp"

namespace baton::detail {
namespace {

Variables environment_without_mpi() {
  constexpr std::array kPrefixes{"OMPI_", "OPAL_", "ORTE_", "PRTE_", "PMI_", "PMIX_", "HYDRA_"};
  Variables variables = all_environment();
  for (const char* prefix : kPrefixes) {
    std::erase_if(variables, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  }
  return variables;
}

}  // namespace

SideProcess::SideProcess(const std::vector<std::string>& command) {
  const Descriptor null{::open("/dev/null", O_WRONLY | O_CLOEXEC)};
  std::array<int, 2> ends{};
  if (null.get() < 0 || ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw IoError("run", command.front(), errno);
  }
  socket_.reset(ends[0]);
  const Descriptor other_end{ends[1]};
  // Not a session: the kernel may give each of those an equal share of a core, whatever its nice.
  pid_ = spawn(command, {.input = other_end.get(),
                         .output = null.get(),
                         .errors = other_end.get(),
                         .environment = environment_without_mpi(),
                         .isolation = Isolation::process_group});
}

SideProcess::~SideProcess() {
  // Until it is reaped, its id cannot be another's.
  if (!wait_for_exit(pid_, {})) return;
  ::kill(-pid_, SIGKILL);
  // One that is stuck in a dead file system must not hold this process too.
  wait_for_exit(pid_, std::chrono::seconds{1});
  ::waitpid(pid_, nullptr, WNOHANG);
}

void SideProcess::await(short event, Duration timeout) const {
  pollfd request{socket_.get(), event, 0};
  if (::poll(&request, 1, static_cast<int>(timeout.count())) == 0) {
    throw Error(fmt::format("its side process has not answered for {} s", timeout.count() / 1000));
  }
}

void SideProcess::send(std::string_view bytes, Duration timeout) const {
  while (!bytes.empty()) {
    await(POLLOUT, timeout);
    const auto count =
        ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno != EINTR && errno != EAGAIN) {
      return;
    }
  }
}

std::optional<std::string> SideProcess::receive_line(Duration timeout) {
  while (received_.find('\n') == std::string::npos) {
    await(POLLIN, timeout);
    std::array<char, 4096> buffer{};
    const auto count = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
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

void SideProcess::hang_up() const noexcept { ::shutdown(socket_.get(), SHUT_RDWR); }

std::string SideProcess::fate() const {
  const auto info = wait_for_exit(pid_, std::chrono::seconds{1});
  if (!info || info->si_pid == 0) return "has gone";
  if (info->si_code == CLD_EXITED) return fmt::format("exited with code {}", info->si_status);
  return fmt::format("was killed by signal {}", info->si_status);
}

}  // namespace baton::detail
