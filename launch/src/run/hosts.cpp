#include "run/hosts.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <deque>
#include <future>
#include <sstream>

#include "core/subprocess.hpp"
#include "core/text.hpp"

namespace baton::launch {

Hosts parse_hosts(const std::string& list) {
  Hosts hosts;
  std::istringstream entries{list};
  for (std::string entry; std::getline(entries, entry, ',');) {
    const std::size_t colon = entry.find(':');
    int& slots = hosts.emplace_back(HostSlots{entry.substr(0, colon)}).slots;
    if (colon == std::string::npos) continue;
    const char* const last = entry.data() + entry.size();
    const auto [end, error] = std::from_chars(entry.data() + colon + 1, last, slots);
    if (error != std::errc{} || end != last || slots < 1 || slots > 100'000)
      throw Refusal("--hosts takes a list such as a:4,b:4, not " + detail::quote(list));
  }
  return hosts;
}

Hosts placement_of(const RunOptions& options, const Hosts& seen) {
  // The launcher may know a host by another name than the host's own.
  if (options.hosts.empty() || options.ranks == 0) return seen;
  const Hosts given = parse_hosts(options.hosts);
  Hosts placed;
  for (int left = options.ranks; left > 0;) {
    for (const auto& [host, slots] : given) {
      if (left == 0) break;
      auto same = std::ranges::find(placed, host, &HostSlots::host);
      if (same == placed.end()) same = placed.insert(same, {host, 0});
      same->slots += std::min(slots, left);
      left -= std::min(slots, left);
    }
  }
  return placed;
}

RunOptions confined_to(const Hosts& hosts, const Launcher& launcher, RunOptions options) {
  options.hosts.clear();
  options.host_file.clear();
  options.ranks = 0;
  for (const auto& [host, slots] : hosts) {
    options.hosts += fmt::format("{}{}:{}", options.hosts.empty() ? "" : ",", host, slots);
    options.ranks += slots;
  }
  if (launcher.kind == Launcher::Kind::srun)  // It would want all the nodes of the allocation.
    options.launcher_flags.push_back(fmt::format("--nodes={}", hosts.size()));
  return options;
}

Hosts reachable_hosts(const Launcher& launcher, const RunOptions& options, const Hosts& hosts) {
  using namespace std::chrono_literals;
  constexpr std::size_t kAtOnce = 64;
  const auto answers = [&](const std::string& host) {
    RunOptions alone = confined_to({{host}}, launcher, options);
    alone.standby = true;  // It must not wait for the steps that are ending.
    const Command command = launch_command(launcher, alone, {}, {}, {"true"});
    // Launchers that start at once can trip over each other, so a quick failure is tried again.
    const auto deadline = std::chrono::steady_clock::now() + 5s;
    for (int tries = 0; tries < 3 && std::chrono::steady_clock::now() < deadline; ++tries) {
      if (detail::output_of(command.words, 20s)) return true;
    }
    return false;
  };
  std::deque<std::future<bool>> probes;
  Hosts reachable;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    while (probes.size() < std::min(i + kAtOnce, hosts.size()))
      probes.push_back(std::async(std::launch::async, answers, hosts[probes.size()].host));
    if (probes[i].get()) reachable.push_back(hosts[i]);
  }
  return reachable;
}

}  // namespace baton::launch
