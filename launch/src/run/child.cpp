#include "run/child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <thread>
#include <utility>

#include "core/file_system.hpp"
#include "core/process.hpp"
#include "core/terminal.hpp"

namespace baton::launch {
namespace {

using namespace std::chrono_literals;
using detail::IoError;

/// Those that are still running.
std::vector<pid_t> own_children() {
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

/// In the forked child. This process has one thread, so it may do anything here.
[[noreturn]] void become(const Command& command, int error_pipe, pid_t parent) {
  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (::getppid() != parent) std::_Exit(1);
  ::dup2(error_pipe, STDERR_FILENO);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);

  for (const auto& [name, value] : command.variables) ::setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words;
  words.reserve(command.words.size() + 1);
  for (const std::string& word : command.words) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  ::execv(words[0], words.data());
  detail::say(detail::Style::bad, IoError{"run", command.words[0], errno}.what());
  std::_Exit(2);
}

int open_signal_queue() {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD, SIGPIPE}) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // Under nohup.
    sigaddset(&set, number);
  }
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));  // If it is ignored, exit codes are lost.
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
  const int descriptor = ::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
  if (descriptor < 0) throw IoError("wait for", "signals", errno);
  return descriptor;
}

}  // namespace

SignalQueue::SignalQueue() : descriptor_(open_signal_queue()) {}
SignalQueue::~SignalQueue() { ::close(descriptor_); }

// NOLINTNEXTLINE(readability-make-member-function-const): it takes the signals from the queue
std::vector<int> SignalQueue::wait(int descriptor, std::chrono::milliseconds timeout) {
  std::array<pollfd, 2> requests{{{descriptor_, POLLIN, 0}, {descriptor, POLLIN, 0}}};
  ::poll(requests.data(), requests.size(), static_cast<int>(timeout.count()));
  std::vector<int> signals;
  for (signalfd_siginfo info{}; ::read(descriptor_, &info, sizeof info) > 0;) {
    signals.push_back(static_cast<int>(info.ssi_signo));
  }
  return signals;
}

Child::Child(const Command& command) : strangers_(own_children()) {
  // Whatever the launcher leaves behind becomes this process's child, and so can be found.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw IoError("run", command.words[0], errno);
  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ == 0) become(command, ends[1], parent);
  const int code = errno;
  ::close(ends[1]);
  if (pid_ < 0) {
    ::close(ends[0]);
    throw IoError("run", command.words[0], code);
  }
  pipe_ = ends[0];
  ::fcntl(pipe_, F_SETFL, O_NONBLOCK);
}

Child::~Child() {
  if (pipe_ >= 0) ::close(pipe_);
  // They get a moment to leave by themselves: a killed srun has a helper that cancels its step. One
  // that is stuck in the kernel cannot be waited for.
  const auto start = std::chrono::steady_clock::now();
  for (auto waited = 0ns; waited < 10s; waited = std::chrono::steady_clock::now() - start) {
    std::vector<pid_t> left = own_children();
    std::erase_if(left, [this](pid_t pid) { return std::ranges::count(strangers_, pid) != 0; });
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    if (left.empty()) return;
    if (waited > 300ms) std::ranges::for_each(left, [](pid_t pid) { ::kill(pid, SIGKILL); });
    std::this_thread::sleep_for(2ms);
  }
}

std::string Child::read_errors() {
  std::string bytes(65536, '\0');
  const auto count = pipe_ < 0 ? -1 : ::read(pipe_, bytes.data(), bytes.size());
  if (count == 0) ::close(std::exchange(pipe_, -1));
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  return bytes;
}

void Child::signal(int number) const {
  if (!exit_code_) ::kill(pid_, number);
}

std::optional<int> Child::exit_code() {
  int status = 0;
  for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended == pid_)
      exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return exit_code_;
}

}  // namespace baton::launch
