#pragma once

// For `--min-ranks`: where a job's ranks are, and which of those hosts are lost.

#include <string>
#include <vector>

#include "run/launcher.hpp"

namespace baton::launch {

struct HostSlots {
  std::string host{};
  int slots = 1;
};
using Hosts = std::vector<HostSlots>;

/// From "a:4,b:4". Throws Refusal if it is no such list.
Hosts parse_hosts(const std::string& list);

/// The ranks of each host, as `--hosts` places them, or else as they were `seen`.
Hosts placement_of(const RunOptions& options, const Hosts& seen);

/// Those of `hosts` on which the launcher can still start a process. It gives each 20 s.
Hosts reachable_hosts(const Launcher& launcher, const RunOptions& options, const Hosts& hosts);

/// The options for a job on just these.
RunOptions confined_to(const Hosts& hosts, const Launcher& launcher, RunOptions options);

}  // namespace baton::launch
