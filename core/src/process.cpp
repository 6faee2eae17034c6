#include "core/process.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <limits>
#include <random>
#include <sstream>
#include <thread>
#include <vector>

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

/// The number after `key`, or with no key the first, in one of the kernel's files.
std::optional<std::int64_t> number_in_file(const std::string& path, std::string_view key = {}) {
  std::ifstream file{path};
  for (std::string word; word != key && file >> word;) continue;
  std::int64_t number = 0;
  return file >> number ? std::optional{number} : std::nullopt;
}

/// The least that a control group and its parents have left. Their page cache counts as free.
std::int64_t room_in_group(const std::string& root, std::string group, bool is_version_2) {
  std::int64_t room = std::numeric_limits<std::int64_t>::max();
  for (;; group.resize(group.rfind('/'))) {
    const std::string prefix = root + group + "/memory.";
    const auto taken = [&](const char* key) {
      return number_in_file(prefix + "stat", key).value_or(0);
    };
    if (const auto limit = number_in_file(prefix + (is_version_2 ? "max" : "limit_in_bytes"))) {
      room = std::min(room, *limit - (is_version_2 ? taken("anon") + taken("shmem")
                                                   : taken("total_rss") + taken("total_shmem")));
    }
    if (group.find('/') == std::string::npos) return room;
  }
}

std::atomic<int> share_of_cores = 0;
alignas(sizeof(Place)) std::atomic<Place> current{Place{}};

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

Variables all_environment() {
  Variables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t equals = text.find('='); equals != std::string_view::npos) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return variables;
}

Variables environment_with_prefix(std::string_view prefix) {
  Variables variables = all_environment();
  std::erase_if(variables, [prefix](const auto& variable) {
    return !variable.first.starts_with(prefix) || variable.second.empty();
  });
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

std::vector<int> descendants() {
  std::multimap<int, int> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry{"/proc", error}, end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    int pid = 0;
    std::from_chars(name.data(), name.data() + name.size(), pid);
    if (const auto facts = pid > 0 ? inspect_process(pid) : std::nullopt)
      children.emplace(facts->parent, pid);
  }
  std::vector<int> found{::getpid()};
  for (std::size_t i = 0; i < found.size(); ++i) {
    while (const auto child = children.extract(found[i])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

bool may_be_alive(int pid, std::int64_t start_time) {
  if (const auto facts = inspect_process(pid)) return facts->start_time == start_time;
  // /proc can hide other users' processes, which signal 0 still finds.
  return pid > 0 && ::kill(pid, 0) != 0 && errno == EPERM && stat_fields(pid).empty();
}

std::optional<int> keeper_process() {
  const auto keeper = environment("_BATON_KEEPER");
  for (int pid = keeper ? ::getppid() : 0; pid > 0;) {
    if (keeper == std::to_string(pid)) return pid;
    pid = inspect_process(pid).value_or(ProcessFacts{}).parent;
  }
  return std::nullopt;
}

std::int64_t available_memory() {
  const auto kibibytes = number_in_file("/proc/meminfo", "MemAvailable:");
  std::int64_t room = kibibytes ? *kibibytes * 1024 : std::numeric_limits<std::int64_t>::max();
  std::ifstream groups{"/proc/self/cgroup"};
  for (std::string line; std::getline(groups, line);) {
    const std::string group = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (line.starts_with("0::"))
      room = std::min(room, room_in_group("/sys/fs/cgroup", group, true));
    if (line.find(":memory:") != std::string::npos)
      room = std::min(room, room_in_group("/sys/fs/cgroup/memory", group, false));
  }
  return room;
}

int usable_cores() {
  cpu_set_t allowed;
  const int own = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : static_cast<int>(std::thread::hardware_concurrency());
  const int share = share_of_cores;
  return std::max(share > 0 ? std::min(own, share) : own, 1);
}

void set_share_of_cores(int cores) { share_of_cores = cores; }

Place current_place() { return current.load(); }
void set_current_place(Place place) { current.store(place); }

}  // namespace baton::detail
