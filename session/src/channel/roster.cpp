#include "session/channel/roster.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>

#include "channel/transport.hpp"
#include "core/process.hpp"

namespace baton::detail {
namespace {

std::vector<int> allowed_cpus() {
  std::array<cpu_set_t, 8> mask{};  // One set has room for only 1024 processors.
  std::vector<int> cpus;
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) return cpus;
  for (std::size_t cpu = 0; cpu < mask.size() * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

/// From the variables that schedulers set, or else from NVIDIA's device files.
std::vector<std::string> visible_gpus() {
  std::vector<std::string> gpus;
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
    const char* value = std::getenv(name);
    if (value == nullptr) continue;
    std::istringstream list{value};
    for (std::string id; std::getline(list, id, ',');) {
      if (id.empty() || id.starts_with('-') || id == "NoDevFiles") break;
      gpus.push_back(id);
    }
    return gpus;
  }
  std::error_code ignored;
  for (int id = 0; id < 64; ++id) {
    if (std::filesystem::exists(fmt::format("/dev/nvidia{}", id), ignored)) {
      gpus.push_back(std::to_string(id));
    }
  }
  return gpus;
}

}  // namespace

RankInfo RankInfo::self(int node_leader) {
  return {node_leader,
          host_name(),
          machine_id(),
          ::getpid(),
          allowed_cpus(),
          visible_gpus(),
          Transport::is_thread_safe()};
}

Roster Roster::of(const std::vector<RankInfo>& members) {
  Roster roster;
  auto& nodes = roster.resources.nodes;
  for (int rank = 0; const RankInfo& member : members) {
    if (member.node_leader == rank) {
      roster.node_of.push_back(static_cast<int>(nodes.size()));
      roster.machines.push_back(member.machine);
      nodes.push_back({.host = member.host});
    } else {
      roster.node_of.push_back(roster.node_of.at(static_cast<std::size_t>(member.node_leader)));
    }
    nodes[static_cast<std::size_t>(roster.node_of.back())].ranks.push_back(rank++);
    roster.is_mpi_thread_safe = roster.is_mpi_thread_safe && member.is_mpi_thread_safe;
    roster.pids.push_back(member.pid);
  }
  for (TrialResources::Node& node : nodes) {
    std::set<int> cpus;
    std::set<std::string> gpus;
    for (const int rank : node.ranks) {
      const RankInfo& member = members[static_cast<std::size_t>(rank)];
      cpus.insert(member.cpus.begin(), member.cpus.end());
      gpus.insert(member.gpus.begin(), member.gpus.end());
    }
    node.cpus = std::ssize(cpus);
    node.gpus = std::ssize(gpus);
  }
  return roster;
}

const TrialResources::Node& Roster::node(int rank) const {
  return resources.nodes.at(static_cast<std::size_t>(node_of.at(static_cast<std::size_t>(rank))));
}

std::string Roster::name(int rank) const {
  if (node_of.empty()) return fmt::format("rank {}", rank);
  return fmt::format("rank {} on {}", rank, node(rank).host);
}

std::optional<int> Roster::find_stopped_rank() const {
  const std::string here = machine_id();
  for (std::size_t rank = 0; rank < pids.size(); ++rank) {
    if (machines[static_cast<std::size_t>(node_of[rank])] != here) continue;
    const auto facts = inspect_process(pids[rank]);
    if (facts && facts->is_stopped) return static_cast<int>(rank);
  }
  return std::nullopt;
}

}  // namespace baton::detail
