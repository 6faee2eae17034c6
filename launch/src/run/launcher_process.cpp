#include "run/launcher_process.hpp"

#include <baton/error.hpp>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>
#include <utility>

#include "coordinator/supervisor_protocol.hpp"
#include "core/file_system.hpp"
#include "core/process.hpp"

namespace baton::launch {
namespace {

using namespace std::chrono_literals;
using detail::IoError;

std::vector<pid_t> running_children() {
  std::vector<pid_t> children;
  siginfo_t unused{};
  if (::waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) != 0) return children;
  for (const pid_t pid : detail::descendants()) {
    const auto facts = detail::inspect_process(pid);
    if (facts && facts->parent == ::getpid()) children.push_back(pid);
  }
  return children;
}

}  // namespace

void Pipe::open(detail::Descriptor& write_end) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw IoError("make", "a pipe", errno);
  read_end_.reset(ends[0]);
  write_end.reset(ends[1]);
  ::fcntl(descriptor(), F_SETFL, O_NONBLOCK);
}

std::string Pipe::read() {
  std::string bytes(65536, '\0');
  const auto count = ::read(descriptor(), bytes.data(), bytes.size());
  if (count == 0) close();
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  return bytes;
}

LauncherProcess::LauncherProcess(const Command& command)
    : earlier_children_(instances.empty() ? running_children()
                                          : instances.front()->earlier_children_),
      mark_(command.variables.at(detail::kInvitationVariable)),
      is_shielded_(command.stays_in_session) {
  // Whatever the launcher leaves behind becomes this process's child, and so can be found.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  detail::Descriptor output;
  detail::Descriptor errors;
  output_.open(output);
  errors_.open(errors);

  Variables environment = command.variables;
  environment.merge(detail::all_environment());
  const detail::Descriptor nothing{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
  try {
    pid_ = detail::spawn(command.words, {.input = command.has_input ? STDIN_FILENO : nothing.get(),
                                         .output = output.get(),
                                         .errors = errors.get(),
                                         .environment = std::move(environment),
                                         .isolation = is_shielded_ ? detail::Isolation::shielded
                                                                   : detail::Isolation::session});
  } catch (const IoError& error) {
    if (error.code() == EAGAIN || error.code() == ENOMEM) throw;
    throw Refusal(error.what());
  }
  instances.push_back(this);
}

LauncherProcess::~LauncherProcess() {
  output_.close();
  errors_.close();
  // They get a moment to leave by themselves: a killed srun has a helper that cancels its step. One
  // that is stuck in the kernel cannot be waited for.
  const auto start = std::chrono::steady_clock::now();
  for (auto waited = 0ns; waited < 10s; waited = std::chrono::steady_clock::now() - start) {
    const std::vector<pid_t> left = children();
    reap();
    if (left.empty()) break;
    if (waited > 300ms) std::ranges::for_each(left, [](pid_t pid) { ::kill(pid, SIGKILL); });
    std::this_thread::sleep_for(2ms);
  }
  std::erase(instances, this);
}

std::vector<pid_t> LauncherProcess::children() const {
  std::vector<pid_t> all = running_children();
  std::erase_if(all, [this](pid_t pid) {
    const auto is_others = [&](const LauncherProcess* one) {
      return one != this && one->has_started(pid);
    };
    return std::ranges::count(earlier_children_, pid) != 0 ||
           std::ranges::any_of(instances, is_others);
  });
  return all;
}

bool LauncherProcess::has_started(pid_t pid) const {
  if (pid == pid_) return !exit_code_;
  std::ifstream variables{"/proc/" + std::to_string(pid) + "/environ"};
  for (std::string one; std::getline(variables, one, '\0');) {
    if (one.ends_with(mark_)) return true;
  }
  return false;
}

void LauncherProcess::kill_orphans() const {
  for (const pid_t pid : children()) {
    if (pid != pid_) ::kill(pid, SIGKILL);
  }
}

void LauncherProcess::signal(int number) const {
  if (!exit_code_) ::kill(pid_, is_shielded_ && number == SIGTERM ? SIGHUP : number);
}

void LauncherProcess::reap() {
  int status = 0;
  for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    for (LauncherProcess* one : instances) {
      if (ended == one->pid_ && !one->exit_code_)
        one->exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
  }
}

std::optional<int> LauncherProcess::exit_code() const {
  reap();
  return exit_code_;
}

}  // namespace baton::launch
