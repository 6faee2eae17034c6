#include "core/process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <sstream>

namespace baton::detail {
namespace {

std::string first_line(const std::string& path) {
  std::string line;
  std::getline(std::ifstream{path}, line);
  return line;
}

/// The fields of /proc/PID/stat from the third on. The second, the name, may hold spaces.
std::vector<std::string> stat_fields(int pid) {
  const std::string line = first_line(fmt::format("/proc/{}/stat", pid));
  std::istringstream rest{line.substr(line.rfind(')') + 1)};
  return {std::istream_iterator<std::string>{rest}, {}};
}

/// Returns whether the pipe was closed in time.
bool drain(int pipe, std::chrono::milliseconds timeout, std::string& output) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (true) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return false;
    pollfd request{pipe, POLLIN, 0};
    if (::poll(&request, 1, static_cast<int>(left.count())) <= 0) continue;
    std::array<char, 4096> buffer{};
    const auto count = ::read(pipe, buffer.data(), buffer.size());
    if (count == 0) return true;
    if (count > 0) output.append(buffer.data(), static_cast<std::size_t>(count));
  }
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

std::string machine_id() {
  std::error_code ignored;
  return fmt::format("{} {} {}", host_name(), first_line("/proc/sys/kernel/random/boot_id"),
                     std::filesystem::read_symlink("/proc/self/ns/pid", ignored).string());
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

Variables environment_with_prefix(std::string_view prefix) {
  Variables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (text.starts_with(prefix) && equals < text.size() - 1) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return variables;
}

std::string random_token() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

double unix_time() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<double>(std::chrono::round<std::chrono::microseconds>(now).count()) / 1e6;
}

std::optional<ProcessFacts> inspect_process(int pid) {
  constexpr std::size_t kThreadsField = 17;
  constexpr std::size_t kStartTimeField = 19;
  const auto fields = stat_fields(pid);
  if (fields.size() <= kStartTimeField || fields[0] == "X") return std::nullopt;
  // A killed process shows as a zombie while its other threads are still finishing a write.
  if (fields[0] == "Z" && std::stoi(fields[kThreadsField]) <= 1) return std::nullopt;
  return ProcessFacts{.parent = std::stoi(fields[1]),
                      .start_time = std::stoll(fields[kStartTimeField]),
                      .is_stopped = fields[0] == "T" || fields[0] == "t"};
}

bool may_be_alive(int pid, std::int64_t start_time) {
  if (const auto facts = inspect_process(pid)) return facts->start_time == start_time;
  // /proc can hide other users' processes, which signal 0 still finds.
  return pid > 0 && ::kill(pid, 0) != 0 && errno == EPERM && stat_fields(pid).empty();
}

std::optional<std::string> output_of(const std::vector<std::string>& command,
                                     std::chrono::milliseconds timeout) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return std::nullopt;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const bool started =
      ::posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);

  std::string output;
  const bool ended = started && drain(ends[0], timeout, output);
  ::close(ends[0]);
  if (!started) return std::nullopt;
  if (!ended) ::kill(child, SIGKILL);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (!ended || status != 0) return std::nullopt;
  return output;
}

}  // namespace baton::detail
