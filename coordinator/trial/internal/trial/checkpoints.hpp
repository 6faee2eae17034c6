#pragma once

// For readers of a trial's checkpoints and of its exported model. These change nothing, and may be
// called from any thread, also while a job runs.

#include <baton/metrics.hpp>

#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/storage/stored_checkpoint.hpp"

namespace baton::detail {

inline constexpr std::string_view kBestModelFolder = "best_model";
/// A rewind sets each later checkpoint aside as `<label>_<name>`.
inline constexpr std::string_view kRewoundLabel = "rewound";

/// NaN unless the key is there and is a number.
double score_in(const Metrics& metrics, const std::string& key);

/// Null unless the trial has an export whose description can be read.
std::shared_ptr<const StoredCheckpoint> find_best_model(const Path& trial_dir);

}  // namespace baton::detail
