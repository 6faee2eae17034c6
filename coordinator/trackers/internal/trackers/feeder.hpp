#pragma once

#include <baton/checkpoint_config.hpp>
#include <baton/tracker.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "trackers/cursor.hpp"
#include "trackers/feeder_claim.hpp"
#include "trackers/journal_tail.hpp"
#include "trackers/score_feed.hpp"
#include "trial/journal_reader.hpp"
#include "trial/run_record.hpp"

namespace baton::detail {

/// Brings one tracker up to date with a trial, a batch at a time. It knows the trial only from its
/// folder, so it works the same in the job and on another host. Its calls throw what the tracker
/// throws, and leave it ready to try again, or for another process to take over. A TrackerThread or
/// `baton sync` owns it, and calls it from one thread.
class Feeder {
 public:
  enum class Progress : std::uint8_t {
    behind,
    caught_up,
    locked_elsewhere,  ///< Another process has this tracker.
  };

  /// `address` is the one that `trial_dir` mirrors, if any.
  Feeder(std::shared_ptr<Tracker> tracker, const Path& trial_dir, const Path& address = {});

  [[nodiscard]] const Path& location() const { return location_; }

  /// Has the next batch begin a new run in the tracker, from the journal's first line.
  void start_new_run() { starts_new_run_ = true; }

  /// Before the first `advance`: this process is not the job.
  void feed_from_outside();

  /// Opens the tracker if need be, and sends it the next batch that is due, or new scores.
  Progress advance();

  /// Tells the tracker how the run stood at the last `advance`, which must have caught up.
  void close();

  /// The run's last attempt, as `advance` last saw it.
  [[nodiscard]] const AttemptRecord& attempt() const { return attempt_; }
  [[nodiscard]] std::int64_t iteration() const { return cursor_.iteration; }
  [[nodiscard]] std::int64_t reports_sent() const { return reports_sent_; }
  [[nodiscard]] std::int64_t scores_held() const { return scores_.count(); }

 private:
  /// Nothing once this feeder has the tracker.
  std::optional<Progress> try_claim();
  void load_cursor(const RunRecord& record);
  void open(const RunRecord& record);
  void open_retracting(const TrackedRun& run);
  void open_keeping(const TrackedRun& run);
  std::int64_t seek_surviving_line();
  void seek_iteration(std::int64_t iteration);
  [[nodiscard]] JournalTail::Predicate due_lines() const;
  Progress send_batch(const RunRecord& record);
  void send_scores_if_due(Progress progress);
  void release() noexcept;

  std::shared_ptr<Tracker> tracker_;
  Path trial_dir_;
  Path location_;
  CursorFile cursor_file_;
  FeederClaim claim_;
  JournalTail tail_;
  ScoreFeed scores_;
  std::chrono::steady_clock::time_point scores_listed_ = std::chrono::steady_clock::now();
  TrackerCursor cursor_;
  AttemptRecord attempt_;
  bool is_open_ = false;
  bool is_outside_ = false;
  bool starts_new_run_ = false;
  bool has_warned_of_stale_ = false;
  bool has_warned_of_lines_ = false;
  bool has_warned_of_images_ = false;
  std::int64_t reports_sent_ = 0;
};

/// How often a feeder that has caught up looks at the journal.
inline constexpr Seconds kFeedInterval{2};

/// The pauses between tries of a tracker that fails: from a second, doubling, up to a minute.
class TrackerBackOff {
 public:
  Seconds next() { return std::exchange(pause_, std::min(2 * pause_, Seconds{60})); }
  void reset() { *this = {}; }

 private:
  Seconds pause_{1};
};

/// A journal line as trackers get it. An image that is missing or torn, as after a power cut, or
/// that is no PNG, as behind a link to some other file, is left out, and its path is put in
/// `unreadable`.
TrackedReport tracked_report(JournalLine line, const Path& trial_dir, Path& unreadable);

}  // namespace baton::detail
