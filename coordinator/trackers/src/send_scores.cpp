#include <chrono>
#include <future>
#include <thread>
#include <vector>

#include "core/address.hpp"
#include "core/log.hpp"
#include "tracker_thread.hpp"
#include "trackers/cursor.hpp"
#include "trackers/tracking.hpp"
#include "trial/lease.hpp"
#include "trial/mirror.hpp"
#include "trial/run_record.hpp"
#include "trial/scores.hpp"

namespace baton::detail {
namespace {

constexpr std::chrono::seconds kScoresTimeout{60};

Trackers trackers_fed_by(const Path& location, const Path& python) {
  Trackers fed;
  for (const auto& tracker : built_in_trackers()) {
    const auto cursor = CursorFile{location, tracker->name()}.peek();
    if (!cursor) continue;
    dynamic_cast<Syncable&>(*tracker).feed_as_before(cursor->flags, python);
    fed.push_back(tracker);
  }
  return fed;
}

/// It warns of each tracker that fails.
void feed_for_a_while(const Trackers& trackers, const Path& trial_dir, const Path& location) {
  const auto deadline = std::chrono::steady_clock::now() + kScoresTimeout;
  std::vector<std::shared_ptr<TrackerThread>> threads;
  for (const auto& tracker : trackers) {
    auto thread = std::make_shared<TrackerThread>(tracker, trial_dir, location, 1);
    thread->feed_from_outside();
    if (thread->start()) threads.push_back(std::move(thread));
  }
  for (const auto& thread : threads) {
    thread->wait(deadline - std::chrono::steady_clock::now());
    thread->cancel(kScoresTimeout);
  }
  for (const auto& thread : threads) thread->release(Seconds{0.5});
}

/// Only a trial's owner can move a cursor in a bucket, and becoming that takes a download of any
/// size. So a thread does it, which is left behind if it takes too long.
void feed_in_bucket(const Trackers& trackers, const Path& address) {
  const auto record = read_run_record(address);
  if (!record || record->attempts.empty() || record->attempts.back().status != Status::finished) {
    throw Error("the run has not finished, and holding its trial could keep a restart out");
  }
  std::packaged_task<void()> work{[trackers, address] {
    Mirror mirror{address};
    const Lease lease{mirror.folder()};
    feed_for_a_while(trackers, mirror.folder(), address);
    mirror.close();
  }};
  std::future<void> outcome = work.get_future();
  std::thread{std::move(work)}.detach();
  if (outcome.wait_for(2 * kScoresTimeout) != std::future_status::ready) {
    throw Error("copying the trial from its bucket and back takes too long");
  }
  outcome.get();
}

}  // namespace

void send_scores(const Path& trial, const Path& python) noexcept {
  Trackers trackers;
  try {
    const Path location = full_path(trial);
    if (list_scores(location).empty()) return;
    trackers = trackers_fed_by(location, python);
    if (trackers.empty()) return;
    if (is_address(location)) {
      feed_in_bucket(trackers, location);
    } else {
      feed_for_a_while(trackers, location, location);
    }
  } catch (const std::exception& error) {
    std::string commands;
    for (const auto& tracker : trackers) {
      commands += (commands.empty() ? "" : "; ") + sync_command(trial, *tracker);
    }
    log(LogLevel::warning, "the trackers may lack scores of {}, which `{}` sends: {}",
        trial.string(), commands.empty() ? "baton sync" : commands, error.what());
  }
}

}  // namespace baton::detail
