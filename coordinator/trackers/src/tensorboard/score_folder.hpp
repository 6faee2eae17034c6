#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail::tensorboard {

/// The event file of a trial's scores. They are a run of their own, since TensorBoard takes a step
/// that falls for a rollback, and drops that tag's later values. For the same reason the file is in
/// the order of the steps: a score that does not belong at its end begins a new file, and the old
/// one stays, empty, because a running TensorBoard may be waiting at it.
///
/// Each call throws IoError on failure. The object is then of no use, but a new one recovers.
class ScoreFolder {
 public:
  /// SummaryRecords, by their iterations and then their ids.
  using Records = std::map<std::pair<std::int64_t, std::string>, std::string>;

  /// Drops the scores of the reports after `cursor`. The folder is made when it is first needed.
  ScoreFolder(Path folder, std::int64_t cursor);

  /// Stores those that it lacks.
  void add(Records records);

 private:
  /// False if the file holds anything that must go.
  bool load(const Path& file, std::int64_t cursor);
  void rewrite();

  Path folder_;
  Records held_;
  std::vector<Path> files_;  ///< Those that are not empty. Between calls there is at most one.
  std::int64_t serial_ = 0;
};

}  // namespace baton::detail::tensorboard
