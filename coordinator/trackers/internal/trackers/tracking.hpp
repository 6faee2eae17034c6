#pragma once

#include <baton/checkpoint_config.hpp>

#include <functional>
#include <memory>
#include <vector>

#include "trackers/known.hpp"

namespace baton::detail {

class TrackerThread;

/// A job's trackers, each on a thread of its own. Whatever one of them does, the job gets at most a
/// warning. Rank 0's Job owns it, and calls it on the thread that called `fit`.
class Tracking {
 public:
  /// Checks each tracker, and starts those that can work here. The trial must have its run.json.
  /// `address` is as for a Feeder.
  Tracking(const Trackers& trackers, const Path& trial_dir, const Path& address = {});
  Tracking(const Tracking&) = delete;
  Tracking& operator=(const Tracking&) = delete;
  ~Tracking() {
    finish({}, [] { return true; });
  }

  /// Once the attempt's end is recorded: lets them catch up and close, for at most `timeout`, or
  /// less once `is_urgent`. Those that are still busy then are cancelled and left behind.
  void finish(Seconds timeout, const std::function<bool()>& is_urgent) noexcept;

 private:
  std::vector<std::shared_ptr<TrackerThread>> threads_;
};

/// For a run that has ended: brings each built-in tracker that the trial has fed up to date, in the
/// place where the job fed it. For one that it cannot reach from here, or within a minute, it warns
/// with the `baton sync` command. It does nothing if the trial has no scores. `trial` is a folder
/// or an address, and `python` is as in WandbOptions.
void send_scores(const Path& trial, const Path& python = {}) noexcept;

/// The longest that trackers hold up a job that is stopping or has failed.
inline constexpr Seconds kUrgentTrackerTimeout{5};

}  // namespace baton::detail
