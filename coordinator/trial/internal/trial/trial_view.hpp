#pragma once

#include <baton/metrics.hpp>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/retention.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "trial/owner.hpp"
#include "trial/run_record.hpp"

namespace baton::detail {

/// A trial's state at one moment, as a reader that holds no lease sees it.
struct TrialView {
  Path folder{};  ///< Absolute.
  /// It has at least one attempt, and the last is `running` only if there is an owner.
  RunRecord record{};
  std::optional<OwnerFile> owner{};
};

/// Changes nothing, and is safe from any thread while a job runs. It may wait as `find_live_owner`
/// does. Throws Refusal if the folder is not a trial or its run.json is damaged.
TrialView view_trial(const Path& trial_dir);

/// Makes this host see what others have lately done to the trial's files.
void refresh_trial(const Path& trial_dir);

// For readers of a trial's checkpoints and of its exported model. These change nothing, and may be
// called from any thread, also while a job runs.

inline constexpr std::string_view kBestModelFolder = "best_model";
/// A rewind sets each later checkpoint aside as `<label>_<name>`.
inline constexpr std::string_view kRewoundLabel = "rewound";

/// A sentence, if the checkpoint is not that trial's own. An empty id is not known.
std::optional<std::string> foreign_problem(const StoredCheckpoint& checkpoint,
                                           const std::string& trial_id);

/// Null unless the trial has an export whose description can be read.
std::shared_ptr<const StoredCheckpoint> find_best_model(const Path& trial_dir);

}  // namespace baton::detail
