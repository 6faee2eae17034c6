#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/file_system.hpp"

namespace baton::inspect {

using detail::Path;

/// What a path from the command line names. Its kind is judged loosely from what the folder
/// holds, so that a damaged one is still recognised.
struct Target {
  enum class Kind : std::uint8_t { checkpoint, trial, experiment };

  Kind kind = Kind::trial;
  Path folder{};               ///< Never ends in "/", "." or "..".
  std::vector<Path> trials{};  ///< An experiment's, with "2" before "10".
};

/// A state.h5 stands for its checkpoint, and checkpoints/ for its trial. Throws Refusal if the path
/// is none of the three.
Target find_target(const std::string& path);

/// Throws Refusal unless the path is a trial.
Path find_trial(const std::string& path);

/// Throws Refusal if a job holds the trial, whose lease would wait for it. `verb` is the command.
void refuse_if_running(const Path& trial_dir, std::string_view verb);

}  // namespace baton::inspect
