#pragma once

#include <atomic>
#include <chrono>
#include <functional>

#include "core/threads.hpp"
#include "trial/folder_lock.hpp"
#include "trial/owner.hpp"

namespace baton::detail {

/// The right to write a trial, held for as long as this object lives. A job has it if it holds the
/// folder's lock. A thread rewrites its owner file as a heartbeat, and when that has ceased,
/// another job may revoke the lock. An owner that was only frozen finds that out from `check`, and
/// the save that it was about to commit has been moved out of its reach.
class Lease {
 public:
  /// Waits at most 9 s for another owner to leave or to prove dead, and then throws Refusal, naming
  /// it, with nothing changed. The folder must exist. `on_stop_request` runs at most once, on the
  /// lease's own thread, when someone has run `baton stop`.
  explicit Lease(const Path& trial_dir, std::function<void()> on_stop_request = {});
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  /// The owner file. Its name is random, so a rank that finds it sees this same folder.
  [[nodiscard]] const Path& file() const { return file_; }

  /// Throws Error if the trial is no longer this job's. Thread-safe.
  void check();
  /// Calls `check` only if the last heartbeat is so old that another job could soon take over.
  void check_if_stale();

  /// Whether a heartbeat has found a request to stop.
  [[nodiscard]] bool is_asked_to_stop() const { return is_asked_to_stop_; }

  /// Leaves an empty file at `path`, even on a full disk. The heartbeat ends.
  void leave_marker(const Path& path);

 private:
  using Clock = std::chrono::steady_clock;

  void acquire();
  bool claim();
  void renew();
  [[nodiscard]] bool has_permit() const;
  void release() const;

  Path folder_;
  Path file_;
  FolderLock lock_;
  std::function<void()> on_stop_request_;
  Owner self_ = Owner::self(folder_);
  std::atomic<Clock::time_point> renewed_{Clock::now()};
  std::atomic<bool> is_asked_to_stop_ = false;
  std::jthread heartbeat_;
};

}  // namespace baton::detail
