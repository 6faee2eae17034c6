#include "tracker_thread.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <set>
#include <utility>

#include "core/log.hpp"
#include "trackers/feeder.hpp"
#include "trackers/known.hpp"
#include "trackers/tracking.hpp"

namespace baton::detail {
namespace {

Seconds thread_cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds{time.tv_sec} + std::chrono::nanoseconds{time.tv_nsec};
}

std::string current_tracker_problem() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "it threw something that is no std::exception";
  }
}

/// Those that a thread is inside, perhaps one that an earlier `fit` left behind.
class BusyTrackers {
 public:
  /// It is never destroyed, since such a thread can outlive `main`.
  static BusyTrackers& all() {
    static BusyTrackers& busy = *new BusyTrackers;
    return busy;
  }

  bool claim(const Tracker* tracker) {
    const std::scoped_lock lock{mutex_};
    return trackers_.insert(tracker).second;
  }
  void release(const Tracker* tracker) {
    const std::scoped_lock lock{mutex_};
    trackers_.erase(tracker);
  }

 private:
  std::mutex mutex_;
  std::set<const Tracker*> trackers_;
};

}  // namespace

TrackerThread::TrackerThread(std::shared_ptr<Tracker> tracker, const Path& trial_dir,
                             const Path& address, double share)
    : tracker_(std::move(tracker)),
      name_(tracker_->name()),
      share_(share),
      feeder_(tracker_, trial_dir, address) {}

void TrackerThread::feed_from_outside() {
  feeder_.feed_from_outside();
  is_outside_ = true;
  ask_to_finish();
}

bool TrackerThread::start() {
  if (!BusyTrackers::all().claim(tracker_.get())) {
    warn_once("is off: it is still busy with an earlier call of fit");
    return false;
  }
  try {
    tracker_->check();
    thread_ = std::thread{[self = shared_from_this()] {
      self->feed();
      self->finish();
      BusyTrackers::all().release(self->tracker_.get());
      const std::scoped_lock lock{self->mutex_};
      self->has_ended_ = true;
      self->changed_.notify_all();
    }};
    return true;
  } catch (...) {
    BusyTrackers::all().release(tracker_.get());
    warn_once("is off: " + current_tracker_problem());
    return false;
  }
}

void TrackerThread::feed() {
  TrackerBackOff back_off;
  for (Seconds pause{}; rest(pause);) {
    const Seconds before = thread_cpu_time();
    try {
      const std::int64_t sent = feeder_.reports_sent();
      pause = feeder_.advance() == Feeder::Progress::behind ? Seconds{} : kFeedInterval;
      if (feeder_.reports_sent() > sent) back_off.reset();
    } catch (const Refusal& refusal) {
      // To go on trying a wrong password could lock the user's account.
      warn_once(fmt::format("is off until the run ends: {}", refusal.what()));
      pause = std::chrono::years{1};
    } catch (...) {
      warn_once("has failed, and will be tried again: " + current_tracker_problem());
      pause = back_off.next();
    }
    pause = std::max(pause, (thread_cpu_time() - before) / share_);
  }
}

void TrackerThread::finish() {
  try {
    auto progress = Feeder::Progress::behind;
    while (progress == Feeder::Progress::behind && !is_cancelled_) {
      progress = feeder_.advance();
      // The job may be closing the tracker, and would not look for scores again.
      if (progress == Feeder::Progress::locked_elsewhere && is_outside_ &&
          feeder_.attempt().status != Status::running) {
        std::this_thread::sleep_for(Seconds{0.5});
        progress = Feeder::Progress::behind;
      }
    }
    if (is_cancelled_) return;
    if (progress == Feeder::Progress::caught_up) {
      feeder_.close();
    } else {
      log(LogLevel::info, "the tracker {} is left to another process, which is feeding it", name_);
    }
  } catch (...) {
    warn_once("has failed: " + current_tracker_problem());
  }
}

/// False once it is time to finish.
bool TrackerThread::rest(Seconds time) {
  std::unique_lock lock{mutex_};
  return !changed_.wait_for(lock, time, [this] { return is_finishing_; });
}

void TrackerThread::ask_to_finish() {
  const std::scoped_lock lock{mutex_};
  is_finishing_ = true;
  changed_.notify_all();
}

bool TrackerThread::wait(Seconds timeout) {
  std::unique_lock lock{mutex_};
  return changed_.wait_for(lock, timeout, [this] { return has_ended_; });
}

void TrackerThread::cancel(Seconds waited) {
  if (wait({})) return;
  warn_once(fmt::format("is still behind after {:g} s{}", waited.count(),
                        is_outside_ ? "" : " (tracker_timeout)"));
  is_cancelled_ = true;
  tracker_->cancel();
}

void TrackerThread::release(Seconds timeout) {
  if (wait(timeout)) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

void TrackerThread::warn_once(const std::string& problem) {
  if (has_warned_.exchange(true)) return;
  const std::string_view sentence{problem.data(), problem.find_last_not_of(". \n") + 1};
  log(LogLevel::warning, "the tracker {} {}. The journal has every report, and {}", name_, sentence,
      is_built_in_tracker(name_)
          ? "this sends the rest: " + sync_command(feeder_.location(), *tracker_)
          : "the trial's next start sends the rest.");
}

Tracking::Tracking(const Trackers& trackers, const Path& trial_dir, const Path& address) {
  // Under mpirun these threads share the one core that rank 0 is bound to.
  constexpr double kShareOfCore = 0.02;
  for (const auto& tracker : trackers) {
    auto thread = std::make_shared<TrackerThread>(
        tracker, trial_dir, address, kShareOfCore / static_cast<double>(trackers.size()));
    if (thread->start()) threads_.push_back(std::move(thread));
  }
}

void Tracking::finish(Seconds timeout, const std::function<bool()>& is_urgent) noexcept {
  using Clock = std::chrono::steady_clock;
  constexpr Seconds kPollPeriod{0.1};
  constexpr Seconds kTimeToCancel{0.5};
  const auto began = Clock::now();
  const auto left_of = [&](Seconds limit) -> Seconds { return limit - (Clock::now() - began); };

  for (const auto& thread : threads_) thread->ask_to_finish();
  for (const auto& thread : threads_) {
    while (left_of(timeout) > Seconds{} && !thread->wait(std::min(left_of(timeout), kPollPeriod))) {
      if (is_urgent()) timeout = std::min(timeout, kUrgentTrackerTimeout);
    }
  }
  for (const auto& thread : threads_) thread->cancel(timeout);
  for (const auto& thread : threads_) thread->release(left_of(timeout + kTimeToCancel));
  threads_.clear();
}

}  // namespace baton::detail
