#pragma once

#include <optional>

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

}  // namespace baton::detail
