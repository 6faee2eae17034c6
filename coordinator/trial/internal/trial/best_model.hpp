#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string_view>

#include "checkpoint/storage/stored_checkpoint.hpp"

namespace baton::detail {

inline constexpr std::string_view kBestModelFolder = "best_model";

/// Null unless the trial has an export whose description can be read.
std::shared_ptr<const StoredCheckpoint> find_best_model(const Path& trial_dir);

/// A trial's model-only export, in the hands of the trial's one writer, or of a simulation, which
/// only remembers what it would hold.
class BestModel {
 public:
  BestModel(Path trial_dir, bool is_simulated)
      : trial_dir_(std::move(trial_dir)), is_simulated_(is_simulated) {}

  /// What it is a copy of, or nothing if it is missing or damaged. The first call verifies it, and
  /// makes its name durable.
  const std::optional<Summary>& source();

  /// Makes it a copy of this checkpoint, and returns whether that took a new export. A checkpoint
  /// that has no model or is damaged gets a warning. Throws Error if another try may do better.
  bool copy(const StoredCheckpoint& checkpoint);

 private:
  Path trial_dir_;
  bool is_simulated_;
  bool has_looked_ = false;
  std::optional<Summary> source_;
  std::set<std::int64_t> damaged_;
  bool has_warned_of_no_model_ = false;
};

}  // namespace baton::detail
