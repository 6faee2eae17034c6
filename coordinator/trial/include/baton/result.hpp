#pragma once

#include <baton/checkpoint.hpp>
#include <baton/metrics.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

enum class Status : std::uint8_t {
  finished,   ///< Exit code 0.
  failed,     ///< 1: a restart may help.
  refused,    ///< 2: a restart will not.
  preempted,  ///< 75: stopped on request. Run it again to go on.
  running,    ///< Only from Result::open: a job holds the trial. Its exit code is 75.
};

/// The enumerator's own name.
std::string_view to_string(Status status);

/// How a run ended. `fit` returns the same on every rank.
struct Result {
  Status status = Status::finished;
  /// Why it failed or was refused.
  std::string error{};
  /// The last report.
  Metrics metrics{};
  std::optional<Checkpoint> latest_checkpoint{};
  std::optional<Checkpoint> best_checkpoint{};
  /// The best `keep`, best first. With `keep` unset, all that are kept.
  std::vector<Checkpoint> best_checkpoints{};
  std::filesystem::path trial_dir{};
  /// With `earliest_good_tolerance`, once a checkpoint has a score.
  std::optional<Checkpoint> earliest_good_checkpoint{};
  /// What `export_best` has written. It can be restored, but no trial resumes from it.
  std::optional<Checkpoint> best_model{};

  [[nodiscard]] int exit_code() const;

  /// Reads a trial's folder, without MPI and without changing it. A run that died without recording
  /// its end has failed. Throws Refusal if the folder is not a trial.
  static Result open(const std::filesystem::path& trial_dir);
};

}  // namespace baton
