#include "trackers/feeder.hpp"

#include <algorithm>
#include <limits>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "checkpoint/storage/store.hpp"
#include "core/address.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "trackers/known.hpp"
#include "trial/trial_view.hpp"

namespace baton::detail {
namespace {

/// Whether `origin` is another folder that still holds the trial with this id.
bool is_copy_of_trial(const Path& trial_dir, const Path& origin, const std::string& id) {
  std::error_code ignored;
  if (origin.empty() || std::filesystem::equivalent(trial_dir, origin, ignored)) return false;
  try {
    const auto record = read_run_record(origin);
    return record && record->id == id;
  } catch (const Error&) {
    return false;  // On another machine, that path may be anyone's.
  }
}

}  // namespace

Feeder::Feeder(std::shared_ptr<Tracker> tracker, const Path& trial_dir, const Path& address)
    : tracker_(std::move(tracker)),
      trial_dir_(std::filesystem::absolute(trial_dir)),
      location_(is_address(address) ? address : trial_dir_),
      cursor_file_(trial_dir_, tracker_->name()),
      claim_(cursor_file_.claim_file()),
      tail_(trial_dir_),
      scores_(trial_dir_, location_) {}

void Feeder::feed_from_outside() {
  is_outside_ = true;
  if (auto* syncable = dynamic_cast<Syncable*>(tracker_.get())) syncable->feed_from_outside();
}

Feeder::Progress Feeder::advance() {
  try {
    const RunRecord record = view_trial(trial_dir_).record;
    if (is_open_ && !claim_.is_held()) release();
    // A new attempt may have other params, and makes the run a running one again.
    if (is_open_ && record.attempts.back().number != attempt_.number) close();
    attempt_ = record.attempts.back();
    if (!is_open_) {
      if (const auto obstacle = try_claim()) return *obstacle;
      load_cursor(record);
      open(record);
    }
    const Progress progress = send_batch(record);
    send_scores_if_due(progress);
    return progress;
  } catch (...) {
    release();
    throw;
  }
}

std::optional<Feeder::Progress> Feeder::try_claim() {
  // Never the trial's own folder, in case it has been moved or deleted.
  file_system().make_directory(cursor_file_.claim_file().parent_path());
  const FeederClaim::Outcome outcome = claim_.try_take();
  if (outcome == FeederClaim::Outcome::taken) return std::nullopt;
  if (outcome == FeederClaim::Outcome::held_elsewhere) return Progress::locked_elsewhere;
  std::this_thread::sleep_for(std::chrono::milliseconds{100});  // Callers come back at once.
  return Progress::behind;
}

/// The run is tied to this folder before the tracker hears of it.
void Feeder::load_cursor(const RunRecord& record) {
  // TensorBoard's files are inside the trial, so a copy has its own.
  const Path place =
      is_address(location_) ? location_ : std::filesystem::weakly_canonical(location_);
  const std::string here = tracker_->name() == "tensorboard" ? "" : place.string();
  cursor_ = starts_new_run_ ? TrackerCursor{} : cursor_file_.read();
  const auto* syncable = dynamic_cast<const Syncable*>(tracker_.get());
  const bool sets_flags = syncable != nullptr && (!is_outside_ || cursor_.trial_dir.empty());
  auto flags = sets_flags ? syncable->sync_flags() : cursor_.flags;
  if (!starts_new_run_ && cursor_.trial_dir == here && cursor_.flags == flags) return;

  const bool is_copy =
      cursor_.trial_dir != here && is_copy_of_trial(trial_dir_, cursor_.trial_dir, record.id);
  if (is_copy) {
    log(LogLevel::info, "{} is a copy of {}, so it gets a run of its own in the tracker {}", here,
        cursor_.trial_dir, tracker_->name());
  }
  if (is_copy || starts_new_run_) cursor_ = {.id = random_token()};
  cursor_.trial_dir = here;
  cursor_.flags = std::move(flags);
  cursor_file_.write(cursor_);
  starts_new_run_ = false;
}

void Feeder::open(const RunRecord& record) {
  const TrackedRun run{.id = cursor_.id.empty() ? record.id : cursor_.id,
                       .experiment = record.experiment,
                       .trial = record.trial,
                       .trial_dir = trial_dir_,
                       .folder = cursor_file_.folder_for(cursor_),
                       .params = record.params,
                       .started = record.attempts.front().started};
  file_system().make_directory(run.folder);
  if (tracker_->pace() == Tracker::Pace::retracting) {
    open_retracting(run);
  } else {
    open_keeping(run);
  }
  const bool knows_its_scores = dynamic_cast<Syncable*>(tracker_.get()) != nullptr;
  scores_.start(knows_its_scores ? "" : run.folder.native() + ".scores", cursor_.iteration);
  is_open_ = true;
}

/// It ends on the line that the tracker was told of, so that no cut since then goes unnoticed.
void Feeder::open_retracting(const TrackedRun& run) {
  while (true) {
    const std::int64_t surviving = seek_surviving_line();
    cursor_.iteration = std::clamp(tracker_->open(run, surviving), {}, surviving);
    if (cursor_.iteration == surviving) return;
  }
}

void Feeder::open_keeping(const TrackedRun& run) {
  const std::int64_t surviving = seek_surviving_line();
  const std::int64_t held = tracker_->open(run, cursor_.iteration);
  const bool has_stale = surviving < std::min(held, cursor_.iteration);
  if (has_stale && tracker_->pace() == Tracker::Pace::committed &&
      !std::exchange(has_warned_of_stale_, true)) {
    const std::string name = tracker_->name();
    log(LogLevel::warning,
        "the run went back to iteration {}, but the tracker {} cannot take back what it has, and "
        "keeps its values up to {}.{}",
        surviving, name, held,
        is_built_in_tracker(name)
            ? fmt::format(" For a new run in it: {} --afresh", sync_command(location_, *tracker_))
            : "");
  }
  seek_iteration(held);
}

/// Goes to the last line that the tracker was sent and that no resume has taken back.
std::int64_t Feeder::seek_surviving_line() {
  const auto line = tail_.seek([this](const JournalLine& candidate) {
    return candidate.iteration <= cursor_.iteration && candidate.attempt <= cursor_.attempt;
  });
  return line ? line->iteration : 0;
}

void Feeder::seek_iteration(std::int64_t iteration) {
  const auto line =
      tail_.seek([&](const JournalLine& candidate) { return candidate.iteration <= iteration; });
  cursor_.iteration = iteration;
  cursor_.attempt = line ? line->attempt : 0;
}

JournalTail::Predicate Feeder::due_lines() const {
  std::int64_t last_due = std::numeric_limits<std::int64_t>::max();
  if (tracker_->pace() == Tracker::Pace::committed && attempt_.status != Status::finished) {
    const auto checkpoints = CheckpointStore{location_}.list();
    last_due = checkpoints.empty() ? 0 : checkpoints.rbegin()->first;
  }
  return [this, last_due](const JournalLine& line) {
    // A running attempt's first report is about to take these back.
    const bool is_doomed = attempt_.status == Status::running && line.attempt < attempt_.number &&
                           line.iteration > attempt_.start_iteration;
    return line.iteration <= last_due && line.attempt <= attempt_.number && !is_doomed;
  };
}

Feeder::Progress Feeder::send_batch(const RunRecord& record) {
  auto next = tail_.read(due_lines());
  if (!next) {
    if (tracker_->pace() == Tracker::Pace::live) {
      seek_iteration(cursor_.iteration);
    } else {
      open(record);
    }
    return Progress::behind;
  }

  if (!next->problem.empty() && !std::exchange(has_warned_of_lines_, true)) {
    log(LogLevel::warning, "the tracker {} goes without the lines of {} that cannot be read: {}",
        tracker_->name(), (trial_dir_ / kJournalFile).string(), next->problem);
  }
  std::vector<TrackedReport> reports;
  reports.reserve(next->lines.size());
  TrackerCursor moved = cursor_;
  Path unreadable;
  for (JournalLine& line : next->lines) {
    if (line.iteration <= moved.iteration) continue;
    moved.iteration = line.iteration;
    moved.attempt = line.attempt;
    reports.push_back(tracked_report(std::move(line), trial_dir_, unreadable));
  }
  if (!unreadable.empty() && !std::exchange(has_warned_of_images_, true)) {
    log(LogLevel::warning, "the tracker {} goes without images that cannot be read, such as {}",
        tracker_->name(), unreadable.string());
  }
  if (!reports.empty()) {
    tracker_->log(reports);
    cursor_file_.write(moved);
    cursor_ = moved;
    reports_sent_ += std::ssize(reports);
  }
  return next->has_more ? Progress::behind : Progress::caught_up;
}

/// Listing them at every turn would hold up a long backlog, and in a bucket it costs a request.
void Feeder::send_scores_if_due(Progress progress) {
  constexpr std::chrono::seconds kLongestPause{30};
  const bool is_costly =
      progress == Progress::behind || (is_address(location_) && attempt_.status == Status::running);
  const auto now = std::chrono::steady_clock::now();
  if (is_costly && now - scores_listed_ < kLongestPause) return;
  scores_listed_ = now;
  scores_.send(*tracker_, cursor_.iteration);
}

void Feeder::close() {
  try {
    Result result = Result::open(location_);
    // The run may have ended since, with reports that the tracker has not had.
    if (result.status != attempt_.status) {
      result.status = Status::running;
      result.error.clear();
    }
    tracker_->close(result);
  } catch (...) {
    release();
    throw;
  }
  release();
}

void Feeder::release() noexcept {
  is_open_ = false;
  if (auto* syncable = dynamic_cast<Syncable*>(tracker_.get())) syncable->let_go();
  claim_.release();
}

}  // namespace baton::detail
