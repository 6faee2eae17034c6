#pragma once

#include <baton/checkpoint_config.hpp>
#include <baton/tracker.hpp>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "trackers/feeder.hpp"

namespace baton::detail {

/// Feeds one tracker while the job runs, retries it when it fails, and warns of that once. The
/// thread keeps this object alive, so that a tracker which never returns can be left behind.
class TrackerThread : public std::enable_shared_from_this<TrackerThread> {
 public:
  /// Until it is asked to finish, it rests so as to use at most `share` of a core.
  TrackerThread(std::shared_ptr<Tracker> tracker, const Path& trial_dir, const Path& address,
                double share);

  /// Before `start`, for a process that is not the job. The thread then waits for any other feeder
  /// of a run that has ended, and finishes without being asked to.
  void feed_from_outside();

  /// False, after a warning, if the tracker cannot work here. Otherwise `let_go` must follow.
  bool start();

  /// It then sends what is left and closes the tracker, and gives up at the first failure.
  void ask_to_finish();
  /// Whether it has ended.
  bool wait(Seconds timeout);
  /// Does nothing if it has ended. `waited` is for the warning.
  void cancel(Seconds waited);
  /// Joins the thread if it ends in that time, and leaves it behind if not.
  void release(Seconds timeout);

 private:
  void feed();
  void finish();
  bool rest(Seconds time);
  void warn_once(const std::string& problem);

  std::shared_ptr<Tracker> tracker_;
  std::string name_;
  double share_;
  Feeder feeder_;
  bool is_outside_ = false;
  std::thread thread_;
  std::atomic<bool> has_warned_ = false;
  std::atomic<bool> is_cancelled_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_finishing_ = false;
  bool has_ended_ = false;
};

}  // namespace baton::detail
