#pragma once

// What the batch scheduler, if there is one, says about this job.

#include <baton/detail/seconds.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace baton::detail {

std::optional<std::string> scheduler_job_id();
std::optional<std::string> scheduler_array_index();

/// Until the job's time limit. It may ask the scheduler, for at most 5 s.
std::optional<Seconds> scheduler_time_left();

/// Slurm's `[days-][hours:]minutes:seconds`. Nothing for any other text, such as "UNLIMITED".
std::optional<Seconds> parse_slurm_time_left(std::string_view text);

}  // namespace baton::detail
