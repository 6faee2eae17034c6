#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

/// How far a tracker has got. The attempt tells its line from one that a resume put in its place.
struct TrackerCursor {
  std::int64_t iteration = 0;
  int attempt = 0;
  /// The run's id in the tracker, if it was started afresh. Otherwise it has the trial's.
  std::string id{};
  /// The real path of the trial that feeds that run. It tells a copy from the original.
  std::string trial_dir{};
  /// The `sync_flags` of the last job's tracker, or if no job has fed it, of the first sync's.
  std::vector<std::string> flags{};
};

/// The file trackers/<name>.json, for whoever has the tracker's FeederClaim. For one thread at a
/// time. Calls throw IoError, and leave the old cursor in place.
class CursorFile {
 public:
  CursorFile(const Path& trial_dir, const std::string& name);

  [[nodiscard]] Path claim_file() const { return with_suffix(".lock"); }

  /// The start, if the file is missing or damaged.
  [[nodiscard]] TrackerCursor read() const;
  /// Needs no claim, and reads a trial in a bucket too. Nothing if the tracker was never fed.
  [[nodiscard]] std::optional<TrackerCursor> peek() const;
  void write(const TrackerCursor& cursor) const;

  /// Where the tracker keeps files of its own for this cursor's run.
  [[nodiscard]] Path folder_for(const TrackerCursor& cursor) const;

 private:
  [[nodiscard]] Path with_suffix(const std::string& suffix) const {
    return stem_.native() + suffix;
  }

  Path stem_;
};

}  // namespace baton::detail
