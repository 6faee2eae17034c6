#pragma once

#include <optional>
#include <string>
#include <vector>

namespace baton::launch {

/// The flags of `baton run`. Empty or 0 where one was not given.
struct RunOptions {
  int ranks = 0;
  std::string hosts{};
  std::string host_file{};
  std::string time_limit{};
  int stopped_exit_code = 75;
  int unsaved_exit_code = 75;

  // `baton submit` has these too.
  std::optional<int> max_restarts{};
  bool standby = false;
  int min_ranks = 0;
  std::string config_file{};
  std::vector<std::string> settings{};   ///< KEY=VALUE
  std::vector<std::string> variables{};  ///< NAME or NAME=VALUE
  std::string launcher{};
  std::vector<std::string> launcher_flags{};
};

/// `baton run`: launches the program until it ends or a restart is pointless, and returns the exit
/// code. Throws Refusal for bad options. It takes over the process's signals and children.
int supervise(const RunOptions& options, const std::vector<std::string>& program);

}  // namespace baton::launch
