#pragma once

// The commands that work on a run's folder from outside the job. Each runs on the caller's thread,
// starts no MPI, keeps nothing after it returns, and prints its result on standard output. It
// returns the exit code, or throws: Refusal for a wrong path or option, and Error for the rest.

#include <baton/checkpoint_config.hpp>
#include <baton/trackers.hpp>

#include <functional>
#include <optional>
#include <string>
#include <vector>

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

/// Sets aside the checkpoints and reports after `checkpoint`, which is a step, an iteration or a
/// checkpoint's name. It holds the trial's lease, and refuses a running trial. If it fails part of
/// the way, the trial still resumes, from that checkpoint or a later one. `skip` is the
/// value of --skip.
int rewind(const std::string& path, const std::string& checkpoint,
           const std::optional<std::string>& skip = {});

struct PruneOptions {
  std::string path{};
  std::function<void(CheckpointConfig&)> change_rules{};  ///< Gets each trial's own.
  bool is_dry_run = false;
  bool rewound = false;
  bool damaged = false;
};

/// Changes nothing unless it can prune all the trials.
int prune(const PruneOptions& options);
/// Of a checkpoint, or with `step` of a trial's. Safe while a job runs.
int pin(std::string path, const std::string& step, bool is_undone);

struct ResumeOptions {
  std::string path{};
  bool is_dry_run = false;
  bool is_agreed = false;
};

/// Shows the command of the trial's last attempt, and then becomes it.
int resume(const ResumeOptions& options);

struct ExportOptions {
  std::string path{};
  std::string output{};
  std::string prefix = "model";
  int rank = -1;  ///< Whose values to take where ranks differ. By default that is refused.
  bool best = false;
  bool force = false;
};

/// `baton export`: writes a checkpoint's arrays as a safetensors file, on the caller's thread. Safe
/// while a job runs. Returns the exit code. Throws Refusal for what it will not read or replace,
/// and Error if reading or writing fails. The output is replaced whole, or not at all.
int export_tensors(const ExportOptions& options);

struct AverageOptions {
  std::vector<std::string> paths{};
  std::string target{};
  std::string prefix = "model";
};

/// `baton average`: writes a checkpoint whose model is the mean of those in `paths`. It appears
/// whole, or not at all.
int average(const AverageOptions& options);

struct ReportOptions {
  std::string path{};
  std::optional<std::string> output{};  ///< "-" is standard output.
  std::vector<std::string> metrics{};   ///< Shell patterns. With none, all match.
  /// For an experiment, as in StatusOptions.
  std::string sort{};
  std::optional<Order> order{};
};

/// `baton report`: writes one HTML page, and returns the exit code once its own threads have ended.
/// Safe while a job runs. Throws Refusal for a path that is not a run, or an existing output that
/// is not a web page. The output is replaced whole, or not at all, and nothing else changes.
int write_report(const ReportOptions& options);

struct SyncOptions {
  std::string path{};
  std::string to{};
  bool follow = false;
  bool afresh = false;
  // An option that several trackers share, such as the run's name, is set in each of these.
  trackers::MlflowOptions mlflow{};
  trackers::WandbOptions wandb{};
  trackers::CometOptions comet{};
};

/// `baton sync`: sends a trial's journal to a tracker, which it makes and owns, from the caller's
/// thread. Safe while a job runs. Returns the exit code, or throws what the tracker throws. The
/// next call then goes on from the tracker's stored cursor. With `follow`, it retries all but
/// a Refusal.
int sync(const SyncOptions& options);

}  // namespace baton::inspect
