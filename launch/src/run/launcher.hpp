#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "core/process.hpp"
#include "run/supervisor.hpp"

namespace baton::launch {

using detail::Variables;

/// The program that starts the ranks, and what is known of where they will run.
struct Launcher {
  enum class Kind : std::uint8_t { open_mpi, hydra, srun, other };

  Kind kind{};
  std::string path{};
  std::string srun_plugin{};  ///< For `--mpi`. Empty if the site or the user has chosen one.
  /// PBS counts, suspends and kills only the processes of the job's session.
  bool stays_in_session = false;
  bool is_one_host = false;
  bool is_root = false;
  int cpus = 1;  ///< That this process may use.

  /// Throws Refusal if there is none, or it cannot take these hosts. Inside a Slurm step this
  /// changes the environment, so no other thread may run meanwhile.
  static Launcher find(const RunOptions& options);
};

struct Command {
  std::vector<std::string> words{};
  Variables variables{};  ///< Added to the environment.
  bool stays_in_session = false;
  bool has_input = true;
};

/// The command that starts `program` on all ranks, with `for_ranks` in their environment on every
/// host. MPI's own files go to `scratch`, if that is not empty. A flag or variable of the user's is
/// never overridden.
Command launch_command(const Launcher& launcher, const RunOptions& options,
                       const Variables& for_ranks, const std::filesystem::path& scratch,
                       const std::vector<std::string>& program);

/// The variables that ranks need on every host: the settings, with flags over variables; search
/// paths; and those that the user named. Throws Refusal for a bad setting, so that it is found
/// before a job is launched or queued.
Variables rank_environment(const RunOptions& options);

}  // namespace baton::launch
