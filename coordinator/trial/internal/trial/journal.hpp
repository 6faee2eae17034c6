#pragma once

#include <baton/detail/tracked_image.hpp>
#include <baton/metrics.hpp>

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/file_system.hpp"
#include "trial/journal_cache.hpp"

namespace baton::detail {

/// The writer of metrics.jsonl. No line is ever thrown away: what leaves the journal goes to logs/.
/// If the user edits, replaces or removes the file, the lines go on in the file of that name.
/// The holder of the trial's lease owns it, and calls all but `sync` from one thread. A failure
/// throws IoError and leaves at worst a torn last line, which the next Journal moves out.
///
/// A size or zeros that a network's client shows are never enough to drop a line: the newest lines
/// are also held in memory, and are written again.
class Journal {
 public:
  /// Creates the file, or moves its torn end to logs/. The trial's logs/ must exist.
  explicit Journal(const Path& trial_dir) : Journal(trial_dir, locality_of(trial_dir)) {}
  Journal(Path trial_dir, Locality locality);

  /// Moves the lines after `iteration` to a file for each attempt that wrote some. After a crash
  /// in here, doing it again gives the same files. It comes before any `append`. On a network the
  /// journal goes on in a copy, which a dead job's delayed writes cannot reach.
  void roll_back(std::int64_t iteration);

  /// Does not throw IoError: the line waits in memory, and the next `append` or `sync` writes it.
  void append(std::int64_t iteration, int attempt, const Metrics& metrics,
              std::span<const TrackedImage> images = {}, std::optional<std::int64_t> step = {});

  /// Makes all lines so far durable. It may run on another thread, and does not hold up `append`.
  void sync();

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kLookPeriod{10};

  void open();
  void follow_name();
  bool reconcile(std::int64_t shown_size);
  void close_hole();
  bool rewrite_tail();
  void repair_end();
  void move_end_out(std::int64_t begin, std::int64_t end, std::string_view problem);
  bool renew(std::int64_t size);
  void copy_out(std::int64_t begin, std::int64_t end, const Path& to);
  void cut_at(std::int64_t size);
  void flush();
  [[nodiscard]] Path path() const;

  Path trial_dir_;
  Locality locality_;

  std::mutex mutex_;  ///< For all below.
  std::shared_ptr<File> file_;
  decltype(FileStatus::identity) identity_;
  Clock::time_point next_look_ = Clock::now() + kLookPeriod;
  std::int64_t looked_ = 0;  ///< Its size at the last look.
  std::int64_t size_ = 0;
  std::string tail_;  ///< What the bytes just before `size_` must be.
  std::string unwritten_;
  bool has_failed_write_ = false;
  bool has_warned_ = false;
  std::int64_t synced_ = 0;
  bool sync_has_failed_ = false;
};

}  // namespace baton::detail
