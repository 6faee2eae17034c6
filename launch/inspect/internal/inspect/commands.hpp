#pragma once

// The commands that work on a run's folder from outside the job. Each runs on the caller's thread,
// starts no MPI, keeps nothing after it returns, and prints its result on standard output. It
// returns the exit code, or throws: Refusal for a wrong path or option, and Error for the rest.

#include <baton/checkpoint_config.hpp>

#include <optional>
#include <string>

namespace baton::inspect {

struct StatusOptions {
  std::string path{};
  bool json = false;
  /// For an experiment. Unset, they are what its trials rank their checkpoints by.
  std::string sort{};
  std::optional<Order> order{};
};

struct StopOptions {
  std::string path{};
  bool wait = false;
  std::string timeout{};  ///< A duration. It implies `wait`.
};

// These four only read, and are safe while a job runs.

int show_status(const StatusOptions& options);
int show_checkpoints(const std::string& path);
/// `baton inspect`.
int show_contents(const std::string& path);
/// Checks everything, and then throws Error if anything was damaged or unreadable.
int verify(const std::string& path);

/// Asks the trial's job to save and stop. If the wait times out, the request stays in force.
int stop(const StopOptions& options);

/// Sets aside the checkpoints and reports after `checkpoint`, which is an iteration or a
/// checkpoint's name. It holds the trial's lease, and refuses a running trial. If it fails part of
/// the way, the trial still resumes, from that checkpoint or a later one.
int rewind(const std::string& path, const std::string& checkpoint);

}  // namespace baton::inspect

namespace baton::launch {
using inspect::rewind;
using inspect::show_checkpoints;
using inspect::show_contents;
using inspect::StatusOptions;
using inspect::StopOptions;
using inspect::verify;
}  // namespace baton::launch
