#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <utility>

#include "checkpoint/storage/stored_checkpoint.hpp"
#include "trial_storage.hpp"

namespace baton::detail {

/// Tracks which checkpoint the trial's model-only export is a copy of, and replaces it on request.
class BestModel {
 public:
  BestModel(Path trial_dir, TrialStorage& storage)
      : trial_dir_(std::move(trial_dir)), storage_(storage) {}

  /// The checkpoint that was exported, or nothing if the export is missing or damaged. The first
  /// call verifies the export, and makes its name durable.
  const std::optional<Summary>& source();

  /// Exports this checkpoint unless it is the source already, and returns whether it did. One that
  /// has no model or is damaged gets a warning. Throws Error if another try may succeed.
  bool update(const StoredCheckpoint& checkpoint);

 private:
  Path trial_dir_;
  TrialStorage& storage_;
  bool has_read_export_ = false;
  std::optional<Summary> source_;
  std::set<std::int64_t> damaged_;
  bool has_warned_of_no_model_ = false;
};

}  // namespace baton::detail
