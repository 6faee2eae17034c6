#pragma once

#include <optional>

#include "trial/owner.hpp"
#include "trial/run_record.hpp"

namespace baton::detail {

/// A trial as someone who only looks finds it.
struct TrialView {
  Path folder{};  ///< Absolute.
  /// It has at least one attempt, and the last is `running` only if there is an owner.
  RunRecord record{};
  std::optional<OwnerFile> owner{};
};

/// Changes nothing, and is safe while a job runs. Throws Refusal if the folder is no trial.
TrialView view_trial(const Path& trial_dir);

}  // namespace baton::detail
