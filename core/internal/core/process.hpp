#pragma once

// What this process can learn about itself, its host and other processes. Any thread may call
// these, as long as none changes the environment meanwhile. subprocess.hpp starts processes.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::detail {

std::string host_name();

/// Equal for processes that can see each other's ids: one host, one boot, one pid namespace.
std::string machine_id();

/// The variable's value, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

using Variables = std::map<std::string, std::string>;

/// Every variable, the empty ones included.
Variables all_environment();

/// The variables whose names start with `prefix`, without the empty ones.
Variables environment_with_prefix(std::string_view prefix);

/// 32 random hexadecimal digits.
std::string random_token();

/// Seconds since 1970.
double unix_time();

struct ProcessFacts {
  int parent = 0;
  std::int64_t start_time = 0;  ///< Tells a process from a later one with the same id.
  bool is_stopped = false;      ///< By SIGSTOP or a debugger.
};

/// Nothing if the process has ended, or is hidden from this user.
std::optional<ProcessFacts> inspect_process(int pid);

/// The running children of this process, and theirs in turn.
std::vector<int> descendants();

/// Whether the process that had this id and start time may still be running.
bool may_be_alive(int pid, std::int64_t start_time);

/// The keeper that `baton run` has put between the launcher and this rank, if it is an ancestor.
std::optional<int> keeper_process();

/// The bytes that this process could still take, by the host's memory and its control group's
/// limit.
std::int64_t available_memory();

/// A process's rank, and the number of ranks in its job.
struct Place {
  int rank = 0;
  int world_size = 1;
};

/// What the running session has set, for the layers below it. The default outside a session.
/// There is one for the process, which any thread may read.
Place current_place();
void set_current_place(Place place);

/// The processors that this process may use, or in a session its share of its host's.
int usable_cores();
/// Zero for no share.
void set_share_of_cores(int cores);

}  // namespace baton::detail
