#pragma once

#include <baton/detail/tracked_image.hpp>
#include <baton/metrics.hpp>

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "core/file_system.hpp"

namespace baton::detail {

/// The writer of metrics.jsonl. No line is ever thrown away: what leaves the journal goes to logs/.
class Journal {
 public:
  /// Creates it, or moves a torn end out of it. The trial's logs/ must exist.
  explicit Journal(Path trial_dir);

  /// Moves the lines after `iteration` to a file for each attempt that wrote some. After a crash
  /// in here, doing it again gives the same files. It comes before any `append`.
  void roll_back(std::int64_t iteration);

  /// A line that cannot be written waits in memory for the next call, and fails `sync`.
  void append(std::int64_t iteration, int attempt, const Metrics& metrics,
              std::span<const TrackedImage> images = {});

  /// Makes all lines so far durable. It may run on another thread, and does not hold up `append`.
  void sync();

 private:
  void repair_end();
  void copy_out(std::int64_t begin, std::int64_t end, const Path& to);
  void cut_at(std::int64_t size);
  void flush();

  Path trial_dir_;
  std::unique_ptr<File> file_;

  std::mutex mutex_;
  std::int64_t size_ = 0;
  std::string unwritten_;
  bool has_warned_ = false;

  // For the thread that syncs.
  std::int64_t synced_ = 0;
  bool sync_has_failed_ = false;
};

}  // namespace baton::detail
