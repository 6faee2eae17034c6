#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/json.hpp"

namespace baton::detail {

/// How an attempt was made. It has no secret. What is not known is empty.
struct Provenance {
  /// `baton run` or `baton submit` with its words, or else the program with its own.
  std::vector<std::string> command{};
  std::map<std::string, std::string>
      variables{};       ///< Baton's settings in the command's environment.
  std::string folder{};  ///< In which the command was given.
  std::string user{};
  std::string trial_dir{};
  std::string git_commit{};
  std::optional<bool> git_dirty{};  ///< Whether tracked files differed from that commit.
  std::map<std::string, std::string> versions{};
  std::map<std::string, std::vector<std::string>> datasets{};  ///< Their paths or patterns.
  std::string output{};  ///< Where `baton run` copies the job's output to, from the trial's folder.

  /// With these words, and this process's folder, variables and user.
  static Provenance of_command(const std::vector<std::string>& words);

  /// These use the keys of an attempt in run.json. `decode` throws as Json does.
  void encode(Json& attempt) const;
  static Provenance decode(const Json& attempt);
};

/// The name of the account that this process runs under, or else its number.
std::string user_name();

}  // namespace baton::detail
