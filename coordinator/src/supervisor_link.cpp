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
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "session/attempt.hpp"
#include "session/signals.hpp"
#include "supervisor_dial.hpp"

namespace baton::detail {
namespace {

std::atomic<int> link_socket = -1;
std::atomic<bool> is_on_other_host = false;

/// A standby's list of unfinished trials, or nothing if no order to go can come.
struct Release {
  std::promise<std::optional<std::string>> order;
  std::shared_future<std::optional<std::string>> trials = order.get_future().share();
  std::once_flag once;

  void give(const std::optional<std::string>& list) {
    std::call_once(once, [&] { order.set_value(list); });
  }
};

Release& release() {
  static auto& instance = *new Release;  // The link's thread outlives static objects.
  return instance;
}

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
  const bool has_own_group =
      number_in<int>(kTaskVariable) == ::getpgrp() || keeper_process() == ::getpgrp();
  const pid_t target = has_own_group ? -::getpgrp() : ::getpid();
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
  if (order == RankOrder::rescue && Attempt::is_under_way()) {
    tell_supervisor({RunEvent::Kind::rescuing});
    Attempt::lose_rank();
  }
  if (order == RankOrder::go) {
    std::string trials;
    for (char next = 0; ::recv(socket, &next, 1, MSG_WAITALL) == 1 && next != '\n';) trials += next;
    release().give(trials);
  }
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
      invitation, {invitation.password, ::getpid(), number_in<int>(kTaskVariable).value_or(0),
                   host_name(), machine_id()});
  if (socket < 0) {
    release().give(std::nullopt);
    return true;
  }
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
    release().give(std::nullopt);
  }}.detach();
  return true;
}

}  // namespace

bool connect_to_supervisor() {
  static const bool is_supervised = open_link();
  return is_supervised;
}

bool wait_as_standby() {
  static bool has_waited = false;
  if (!connect_to_supervisor() || !environment(kStandbyVariable) || std::exchange(has_waited, true))
    return false;
  if (release().trials.get()) return true;
  log_message(LogLevel::error, "this standby cannot reach baton run");
  std::_Exit(kLostRankCode);
}

// The keeper holds a pipe open as this descriptor, and asks in the end whether it has a byte. A
// signal would be simpler, but bash can lose a child's exit code to one.
KeeperAlert::KeeperAlert() {
  const auto keeper = keeper_process();
  if (!keeper) return;
  pipe_.reset(
      ::open(fmt::format("/proc/{}/fd/200", *keeper).c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  if (::write(pipe_.get(), "!", 1) != 1) pipe_.reset();
}

KeeperAlert::~KeeperAlert() {
  char unused = 0;
  if (::read(pipe_.get(), &unused, 1) != 1) pipe_.reset();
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
  const std::string trials =
      (connect_to_supervisor() && environment(kStandbyVariable) ? release().trials.get()
                                                                : environment(kTrialsVariable))
          .value_or("");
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
