#pragma once

#include <baton/tracker.hpp>

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What is said to the side process, a line each. python/trackers/protocol.py is the other end.
namespace baton::detail {

/// Starts a Python that waits for `adapter_request`.
std::vector<std::string> adapter_command(const std::string& python, std::string_view vendor);
/// Carries the adapters' source.
std::string adapter_request();

/// The run gets `status_if_cut_off` if the requests end with no `close_request`.
std::string open_request(const TrackedRun& run, const Metrics& options, Status status_if_cut_off);
/// For reports or scores. Names images from `trial_dir`, so that the trial can be moved.
std::string log_request(std::span<const TrackedReport> reports,
                        const std::filesystem::path& trial_dir);
std::string close_request(Status status);

}  // namespace baton::detail
