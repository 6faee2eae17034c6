#pragma once

#include <cstdint>
#include <string>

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
};

/// The file trackers/<name>.json, and the right to feed that tracker, which one process has at a
/// time. For one thread at a time. Calls throw IoError, and leave the old cursor in place.
class CursorFile {
 public:
  CursorFile(const Path& trial_dir, const std::string& name);
  CursorFile(const CursorFile&) = delete;
  CursorFile& operator=(const CursorFile&) = delete;
  ~CursorFile() { unlock(); }

  /// False if someone else has it. On a file system without locks, everyone has.
  [[nodiscard]] bool try_lock();
  void unlock() noexcept;

  /// The start, if the file is missing or damaged.
  [[nodiscard]] TrackerCursor read() const;
  void write(const TrackerCursor& cursor) const;

  /// Where the tracker keeps files of its own for this cursor's run.
  [[nodiscard]] Path folder_for(const TrackerCursor& cursor) const;

 private:
  [[nodiscard]] Path with_suffix(const std::string& suffix) const {
    return stem_.native() + suffix;
  }

  Path stem_;
  int lock_ = -1;
};

}  // namespace baton::detail
