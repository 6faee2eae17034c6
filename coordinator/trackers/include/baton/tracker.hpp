#pragma once

#include <baton/detail/tracked_image.hpp>
#include <baton/metrics.hpp>
#include <baton/result.hpp>

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace baton {

/// A run, as a tracker is told of it.
struct TrackedRun {
  /// 32 hexadecimal digits, the same in every attempt.
  std::string id{};
  std::string experiment{};
  std::string trial{};
  std::filesystem::path trial_dir{};
  /// For files of the tracker's own. It exists, and nobody else uses it.
  std::filesystem::path folder{};
  /// The latest attempt's.
  Metrics params{};
  /// When the first attempt began, in seconds since 1970.
  double started = 0;
};

/// A line of the journal. The keys `train_x` and `eval_x` have become `train/x` and `eval/x`.
struct TrackedReport {
  std::int64_t iteration = 0;
  double time = 0;  ///< In seconds since 1970.
  Metrics metrics{};
  std::vector<TrackedImage> images{};
  /// What to plot it against: the training steps so far, or the iteration in a run that counts
  /// none. It never falls along the journal, but it may be 0, and reports may share it.
  std::int64_t step = 0;
  /// Only for `log_scores`. It is unique in the run, and never changes.
  std::string score_id{};
};

/// Follows a run's journal, on rank 0 or in `baton sync`, on one thread that is not the training
/// thread. The `log`s and `close` come only after an `open` that returned. `open` can come at any
/// time and means "start over": on an open tracker when reports were taken back, twice in a row, or
/// after `close`. `close` is skipped after a throw, a timeout or a kill, so free resources in the
/// destructor. A call that throws costs nothing: after a pause, the tracker is opened again and
/// goes on from its durable cursor. After a Refusal, that waits until the attempt ends.
class Tracker {
 public:
  /// When a report is due. A resume takes back the reports after its checkpoint.
  enum class Pace : std::uint8_t {
    /// Once a checkpoint covers it or the run has finished, so that it will not be taken back.
    committed,
    /// At once. An iteration that a resume repeats is not sent again.
    live,
    /// At once. After a resume, `open` is told where to cut, and the repeats are sent.
    retracting,
  };

  virtual ~Tracker() = default;

  /// Names its cursor: 1 to 64 letters, digits, `-` or `_`, unique in the run.
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual Pace pace() const { return Pace::committed; }

  /// Throws if it cannot work here. This one is called before training starts, and must be quick.
  virtual void check() {}

  /// `cursor` is the last iteration for which `log` is known to have returned, or 0. Returns the
  /// iteration to go on after: the cursor, unless the tracker knows better what it holds.
  virtual std::int64_t open(const TrackedRun& /*run*/, std::int64_t cursor) { return cursor; }

  /// Takes the next reports. Those that a crash catches before the cursor has moved come again.
  virtual void log(std::span<const TrackedReport> reports) = 0;

  /// Takes metrics that were added to checkpoints later. Each has the iteration and step of its
  /// checkpoint's report, which `log` has had, and the time when it was added. They come in any
  /// order. They come again after a crash, or if `open` goes back to before their iteration.
  virtual void log_scores(std::span<const TrackedReport> /*scores*/) {}

  /// All that is due has been sent. The status is `running` if the run goes on without it.
  virtual void close(const Result& /*result*/) {}

  /// From another thread, when the time to wait for it is up: the call in progress should throw
  /// soon, as should all before the next `check`.
  virtual void cancel() noexcept {}
};

}  // namespace baton
