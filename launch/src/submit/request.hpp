#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "submit/job_array.hpp"
#include "submit/submit.hpp"

namespace baton::launch {

/// What a job asks of its scheduler, checked. Its text can stand unquoted in any scheduler's
/// directive, and in the shell. Empty or 0 leaves the choice to the site.
struct Request {
  std::string name{};
  int nodes = 1;
  int ranks = 1;
  std::chrono::seconds time{};
  std::string partition{};
  std::string account{};
  int gpus_per_node = 0;
  int cpus_per_rank = 0;
  std::int64_t mebibytes_per_node = 0;
  bool outlives_nodes = false;  ///< The job goes on when one of its nodes fails.
  std::optional<JobArray> array{};
  std::string log_folder{};  ///< Ends with a slash, unless it is empty.
  std::string parallel_environment{};
  std::vector<std::string> directives{};  ///< The user's own: one line each, but not plain text.

  /// The job is named after `subject` unless the options name it. Throws Refusal.
  static Request from(const SubmitOptions& options, const std::string& subject);

  /// The log's path, where `job` and `index` are what stands for them to its reader.
  [[nodiscard]] std::string log(const std::string& job, const std::string& index) const;
  /// Such as `36:00:00`.
  [[nodiscard]] std::string time_as_clock() const;
};

}  // namespace baton::launch
