#pragma once

#include <baton/detail/tracked_image.hpp>

#include <atomic>
#include <cstdint>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.hpp"
#include "core/images/picture.hpp"

namespace baton::detail {

/// The writer of a trial's media/, for one attempt. Pictures wait in memory for their report, and
/// then go into a folder that no other attempt uses. A failure of the storage only warns.
/// The Trial owns it, and calls `write` and `finish` from one thread at a time.
class MediaStore {
 public:
  explicit MediaStore(Path trial_dir) : trial_dir_(std::move(trial_dir)) {}

  /// Replaces one that is waiting under the same key. From any thread; it touches no file.
  void add(std::string key, Picture picture);
  [[nodiscard]] bool has_waiting() const { return has_waiting_.load(std::memory_order_relaxed); }

  /// Writes the waiting pictures without syncing them, and returns those that were written.
  std::vector<TrackedImage> write(int attempt, std::int64_t iteration);

  /// Makes all that has been written durable. It may run on another thread, and does not hold up
  /// `write`.
  void sync();

  /// Writes the pictures that no report followed, logs where they are, and syncs.
  void finish(int attempt);

 private:
  std::vector<TrackedImage> write_waiting(int attempt, std::string_view prefix);
  /// Adds each file to `files` once it has created it.
  TrackedImage write_picture(const Picture& picture, const std::string& stem,
                             std::vector<Path>& files) const;
  void make_folder(int attempt);
  void sync_if_many();

  Path trial_dir_;
  Path folder_;  ///< Relative to the trial's. Set once, before the first file is written.
  bool has_folder_ = false;
  std::int64_t lost_ = 0;

  std::mutex mutex_;
  std::map<std::string, Picture> waiting_;
  std::vector<Path> unsynced_;
  std::atomic<bool> has_waiting_ = false;

  std::mutex sync_mutex_;
  bool has_warned_of_sync_ = false;
  std::future<void> background_sync_;  ///< Last, since its destructor waits for the thread.
};

}  // namespace baton::detail
