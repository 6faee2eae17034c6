#include "run/launcher_process.hpp"

#include <baton/error.hpp>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <csignal>
#include <thread>
#include <utility>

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
  std::error_code error;
  for (std::filesystem::directory_iterator entry{"/proc", error}, end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    pid_t pid = 0;
    std::from_chars(name.data(), name.data() + name.size(), pid);
    const auto facts = pid > 0 ? detail::inspect_process(pid) : std::nullopt;
    if (facts && facts->parent == ::getpid()) children.push_back(pid);
  }
  return children;
}

}  // namespace

LauncherProcess::LauncherProcess(const Command& command) : earlier_children_(running_children()) {
  // Whatever the launcher leaves behind becomes this process's child, and so can be found.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw IoError("run", command.words[0], errno);
  pipe_.reset(ends[0]);
  const detail::Descriptor write_end{ends[1]};
  ::fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);

  Variables environment = command.variables;
  environment.merge(detail::all_environment());
  try {
    pid_ = detail::spawn(command.words, {.errors = write_end.get(),
                                         .environment = std::move(environment),
                                         .isolation = detail::Isolation::session});
  } catch (const IoError& error) {
    if (error.code() == EAGAIN || error.code() == ENOMEM) throw;
    throw Refusal(error.what());
  }
}

LauncherProcess::~LauncherProcess() {
  pipe_.reset();
  // They get a moment to leave by themselves: a killed srun has a helper that cancels its step. One
  // that is stuck in the kernel cannot be waited for.
  const auto start = std::chrono::steady_clock::now();
  for (auto waited = 0ns; waited < 10s; waited = std::chrono::steady_clock::now() - start) {
    std::vector<pid_t> left = running_children();
    std::erase_if(left,
                  [this](pid_t pid) { return std::ranges::count(earlier_children_, pid) != 0; });
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    if (left.empty()) return;
    if (waited > 300ms) std::ranges::for_each(left, [](pid_t pid) { ::kill(pid, SIGKILL); });
    std::this_thread::sleep_for(2ms);
  }
}

std::string LauncherProcess::read_errors() {
  std::string bytes(65536, '\0');
  const auto count = ::read(pipe_.get(), bytes.data(), bytes.size());
  if (count == 0) pipe_.reset();
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  return bytes;
}

void LauncherProcess::signal(int number) const {
  if (!exit_code_) ::kill(pid_, number);
}

std::optional<int> LauncherProcess::exit_code() {
  int status = 0;
  for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended == pid_)
      exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return exit_code_;
}

}  // namespace baton::launch
