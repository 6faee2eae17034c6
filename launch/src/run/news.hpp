#pragma once

#include <baton/result.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/supervisor_protocol.hpp"

namespace baton::launch {

/// What rank 0 has told of the job.
struct News {
  /// A checkpoint's iteration, after the number of the `fit` that saved it.
  using Progress = std::pair<int, std::int64_t>;

  // Of the current launch.
  int fits = 0;  ///< That have been entered.
  std::int64_t world_size = 0;
  std::optional<Progress> progress{};  ///< The first of the last `fit` that has made any.
  bool is_progress_sure = false;
  bool has_stop_command = false;
  bool is_job_stopped = false;
  std::optional<Status> ending{};       ///< Of the last `fit`, if that has ended.
  std::vector<std::int64_t> folders{};  ///< Their keys, unless it has finished.

  // Of all launches.
  bool has_saved = false;
  std::map<std::int64_t, bool> unfinished{};  ///< By key: whether that trial has a checkpoint.

  void take(const detail::RunEvent& event);
  void begin_launch() { *this = {.has_saved = has_saved, .unfinished = unfinished}; }
  /// For kTrialsVariable.
  [[nodiscard]] std::string list_unfinished() const;
};

}  // namespace baton::launch
