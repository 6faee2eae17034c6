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
  bool has_new_point = false;       ///< A recovery point is further into the run than all before.
  std::optional<int> death_code{};  ///< Of a rank that has died inside `fit`.
  bool has_stop_command = false;
  bool is_job_stopped = false;
  std::optional<Status> ending{};       ///< Of the last `fit`, if that has ended.
  std::vector<std::int64_t> folders{};  ///< Their keys, unless it has finished.
  std::string output_file{};            ///< Until the launch has taken it.

  // Of all launches.
  bool has_saved = false;
  std::map<std::int64_t, bool> unfinished{};  ///< By key: whether that trial has a checkpoint.
  Progress furthest_point{};
  Progress furthest_start{};  ///< From a point.

  [[nodiscard]] bool is_in_fit() const { return fits > 0 && !ending; }
  void take(const detail::RunEvent& event);
  void begin_launch() {
    *this = {.has_saved = has_saved,
             .unfinished = unfinished,
             .furthest_point = furthest_point,
             .furthest_start = furthest_start};
  }
  /// For kTrialsVariable.
  [[nodiscard]] std::string list_unfinished() const;
};

}  // namespace baton::launch
