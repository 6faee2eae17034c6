#pragma once

#include <baton/session.hpp>

#include <optional>
#include <string>
#include <vector>

namespace baton::detail {

/// What one rank says about itself at the start.
struct RankInfo {
  int node_leader = 0;
  std::string host{};
  std::string machine{};
  int pid = 0;
  std::vector<int> cpus{};
  std::vector<std::string> gpus{};
  bool is_mpi_thread_safe = false;

  static RankInfo self(int node_leader);
  void serialize(auto& archive, unsigned /*version*/) {
    archive & node_leader & host & machine & pid & cpus & gpus & is_mpi_thread_safe;
  }
};

/// Who is where in the job. The Channel fills it in at the start; any thread may then read it.
struct Roster {
  TrialResources resources{};
  std::vector<int> node_of{};           ///< By rank.
  std::vector<int> pids{};              ///< By rank.
  std::vector<std::string> machines{};  ///< By node.
  bool is_mpi_thread_safe = true;       ///< On every rank.

  static Roster of(const std::vector<RankInfo>& members);

  [[nodiscard]] const TrialResources::Node& node(int rank) const;
  /// "rank 2 on node-b", or "rank 2" while the roster is empty.
  [[nodiscard]] std::string name(int rank) const;
  /// A rank on this machine that SIGSTOP or a debugger holds.
  [[nodiscard]] std::optional<int> find_stopped_rank() const;

  void serialize(auto& archive, unsigned /*version*/) {
    archive & resources.nodes & node_of & pids & machines & is_mpi_thread_safe;
  }
};

}  // namespace baton::detail

namespace baton {

void serialize(auto& archive, TrialResources::Node& node, unsigned /*version*/) {
  archive & node.host & node.ranks & node.cpus & node.gpus;
}

}  // namespace baton
