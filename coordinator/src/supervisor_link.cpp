#include "coordinator/supervisor_link.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/process.hpp"
#include "session/signals.hpp"
#include "supervisor_dial.hpp"

namespace baton::detail {
namespace {

std::atomic<int> link_socket = -1;
std::atomic<bool> is_on_other_host = false;

template <typename Number>
std::optional<Number> number_in(const char* variable) {
  const std::string text = environment(variable).value_or("");
  Number number{};
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{})
    return std::nullopt;
  return number;
}

/// A stopped process cannot read the order to resume, so the kernel sends it SIGCONT as soon as the
/// socket has anything to read, or is closed.
void suspend_until_next_order(int socket) {
  const pid_t target = number_in<int>(kTaskVariable) == ::getpgrp() ? -::getpgrp() : ::getpid();
  ::fcntl(socket, F_SETOWN, target);
  ::fcntl(socket, F_SETSIG, SIGCONT);
  ::fcntl(socket, F_SETFL, O_ASYNC);
  pollfd request{socket, POLLIN, 0};
  if (::poll(&request, 1, 0) == 0) ::kill(target, SIGSTOP);
}

/// False if there is no order, or the supervisor has gone.
bool obey_order(int socket, int flags) {
  RankOrder order{};
  const auto count = ::recv(socket, &order, 1, flags);
  if (count <= 0) return count < 0 && errno == EINTR;
  if (order == RankOrder::stop || order == RankOrder::terminate)
    stop_job(order == RankOrder::terminate);
  if (order == RankOrder::pause) suspend_until_next_order(socket);
  return true;
}

void say_farewell(int code, void* /*unused*/) {
  if (link_socket < 0) return;
  tell_supervisor({RunEvent::Kind::exited, code});
  // The supervisor clears only its own host.
  if (code == 0 || !is_on_other_host) return;
  for (const int pid : descendants()) ::kill(pid, SIGTERM);
}

bool open_link() {
  if (!environment(kSupervisorVariable)) return false;
  const auto invitation = Invitation::decode(environment(kInvitationVariable).value_or(""));
  const int socket = dial_supervisor(
      invitation,
      {invitation.password, ::getpid(), number_in<int>(kTaskVariable).value_or(0), machine_id()});
  if (socket < 0) return true;
  link_socket = socket;
  is_on_other_host = invitation.host != host_name();
  // The socket must close when the rank ends, whatever its children do.
  ::pthread_atfork(nullptr, nullptr, [] { ::close(link_socket.exchange(-1)); });
  ::on_exit(say_farewell, nullptr);
  while (obey_order(socket, MSG_DONTWAIT)) {
  }
  std::thread{[socket] {
    ::pthread_setname_np(::pthread_self(), "baton-link");
    while (obey_order(socket, 0)) {
    }
  }}.detach();
  return true;
}

}  // namespace

bool connect_to_supervisor() {
  static const bool is_supervised = open_link();
  return is_supervised;
}

void tell_supervisor(const RunEvent& event) {
  const auto token = environment(kSupervisorVariable);
  if (!token) return;
  const std::string line = event.encode();
  if (const int socket = link_socket; socket >= 0) {
    ::send(socket, line.data(), line.size(), MSG_NOSIGNAL);
    return;
  }
  static_cast<void>(std::fputs((event_marker(*token) + line).c_str(), stderr));
  static_cast<void>(std::fflush(stderr));
}

std::optional<Seconds> supervisor_time_left() {
  const auto deadline = number_in<double>(kDeadlineVariable);
  return deadline ? std::optional{Seconds{*deadline - unix_time()}} : std::nullopt;
}

std::int64_t key_of_folder(const std::filesystem::path& folder) {
  return static_cast<std::int64_t>(checksum(bytes_of(folder.native())) >> 1U);
}

std::optional<bool> folder_before_restart(const std::filesystem::path& folder) {
  const std::string trials = environment(kTrialsVariable).value_or("");
  for (const bool had_checkpoint : {true, false}) {
    const std::string word = fmt::format("{}:{:d}", key_of_folder(folder), had_checkpoint);
    if (trials.find(word) != std::string::npos) return had_checkpoint;
  }
  return std::nullopt;
}

void abandon_rank(int exit_code) {
  for (const int pid : descendants()) ::kill(pid, SIGKILL);
  say_farewell(exit_code, nullptr);
  std::_Exit(exit_code);
}

}  // namespace baton::detail
