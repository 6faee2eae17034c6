#pragma once

// What the batch scheduler, if there is one, says about this job. Any thread may ask. Each call
// gives nothing if there is no scheduler, or it does not say.

#include <baton/detail/seconds.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace baton::detail {

std::optional<std::string> scheduler_job_id();
std::optional<std::string> scheduler_array_index();

/// Until a Slurm job's time limit. It runs squeue, for at most 5 s, and warns if it cannot tell.
std::optional<Seconds> scheduler_time_left();

/// Slurm's `[days-][hours:]minutes:seconds`. Nothing for any other text, such as "UNLIMITED".
std::optional<Seconds> parse_slurm_time_left(std::string_view text);

/// The number of ranks that a launcher has started with this one, or else 1.
int launched_ranks();

}  // namespace baton::detail
