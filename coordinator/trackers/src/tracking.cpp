#include "trackers/tracking.hpp"

#include <algorithm>
#include <chrono>

#include "tracker_thread.hpp"

namespace baton::detail {

Tracking::Tracking(const Trackers& trackers, const Path& trial_dir) {
  // Under mpirun these threads share the one core that rank 0 is bound to.
  constexpr double kShareOfCore = 0.02;
  for (const auto& tracker : trackers) {
    auto thread = std::make_shared<TrackerThread>(
        tracker, trial_dir, kShareOfCore / static_cast<double>(trackers.size()));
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
