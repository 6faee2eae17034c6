#include <fmt/core.h>

#include <cstdio>
#include <thread>
#include <utility>

#include "held_trial.hpp"
#include "inspect/commands.hpp"
#include "reading/target.hpp"
#include "trackers/feeder.hpp"
#include "trial/journal_reader.hpp"
#include "trial/scores.hpp"
#include "trial/trial_view.hpp"

namespace baton::inspect {
namespace {

using detail::Feeder;

std::shared_ptr<Tracker> tracker_for(const SyncOptions& options) {
  if (options.to == "mlflow") return trackers::mlflow(options.mlflow);
  if (options.to == "wandb") return trackers::wandb(options.wandb);
  if (options.to == "comet") return trackers::comet(options.comet);
  return trackers::tensorboard();
}

/// False if another process feeds the tracker.
bool catch_up(Feeder& feeder) {
  auto progress = Feeder::Progress::behind;
  while (progress == Feeder::Progress::behind) progress = feeder.advance();
  return progress == Feeder::Progress::caught_up;
}

/// Where a trial was when its tracker was closed. A job that was taken for dead may go on in the
/// same attempt, so the attempt's number alone does not show new reports.
struct TrialProgress {
  int attempt = 0;
  Status status = Status::running;
  std::int64_t journal_end = 0;
  std::size_t scores = 0;

  bool operator==(const TrialProgress&) const = default;
};

/// Returns once the run has finished and the tracker has all of it.
void follow_to_the_end(Feeder& feeder, const std::string& name, const Path& trial_dir) {
  detail::TrackerBackOff back_off;
  bool is_failing = false;
  TrialProgress closed_at;  // No attempt has the number 0.
  for (Seconds pause{};; std::this_thread::sleep_for(pause)) {
    pause = detail::kFeedInterval;
    try {
      const auto line = detail::last_journal_line(trial_dir);
      const std::size_t scores = detail::list_scores(trial_dir).size();
      const auto progress_of = [&](const detail::AttemptRecord& attempt) {
        return TrialProgress{attempt.number, attempt.status, line ? line->iteration : 0, scores};
      };
      // Between attempts the tracker stays closed, and shows how the last one ended.
      if (closed_at == progress_of(detail::view_trial(trial_dir).record.attempts.back())) {
        continue;
      }
      closed_at = {};
      if (catch_up(feeder) && feeder.attempt().status != Status::running) {
        feeder.close();
        if (feeder.attempt().status == Status::finished) return;
        closed_at = progress_of(feeder.attempt());
      }
      is_failing = false;
      back_off.reset();
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      if (!std::exchange(is_failing, true)) {
        fmt::print(stderr, "baton: {} has failed, and will be tried again: {}\n", name,
                   error.what());
      }
      pause = back_off.next();
    }
  }
}

}  // namespace

int sync(const SyncOptions& options) {
  const Path trial_dir = find_trial(options.path);
  const auto tracker = tracker_for(options);
  tracker->check();
  std::optional<HeldTrial> held;  // In a bucket, only a trial's owner can move a tracker's cursor.
  if (detail::is_address(trial_dir)) {
    if (options.follow || detail::find_live_owner(trial_dir)) {
      throw Refusal(
          fmt::format("cannot sync {} {}: a run in a bucket is fed by its own job, or synced "
                      "once that has ended.",
                      trial_dir.string(), options.follow ? "with --follow" : "while it runs"));
    }
    held.emplace(trial_dir);
  }
  Feeder feeder{tracker, held ? held->folder() : trial_dir, trial_dir};
  feeder.feed_from_outside();
  if (options.afresh) feeder.start_new_run();

  if (options.follow) {
    follow_to_the_end(feeder, options.to, trial_dir);
  } else if (catch_up(feeder)) {
    feeder.close();
  } else if (feeder.attempt().status == Status::running && !options.afresh) {
    fmt::print("{}: the job or another sync is feeding it already\n", options.to);
    return 0;
  } else {
    throw Error(fmt::format("another process is feeding {} from {}. Try again once it has ended.",
                            options.to, trial_dir.string()));
  }
  if (held) held->close();

  const std::int64_t scores = feeder.scores_held();
  fmt::print(
      "{}: sent {} report{}, and is at iteration {}{}\n", options.to, feeder.reports_sent(),
      feeder.reports_sent() == 1 ? "" : "s", feeder.iteration(),
      scores == 0 ? "" : fmt::format(" with {} added score{}", scores, scores == 1 ? "" : "s"));
  const auto last = detail::last_journal_line(trial_dir);
  if (last && last->iteration > feeder.iteration() && tracker->pace() == Tracker::Pace::committed) {
    fmt::print(
        "Iterations {} to {} wait for a checkpoint, since a resume would take them back. --live "
        "sends them now.\n",
        feeder.iteration() + 1, last->iteration);
  }
  return 0;
}

}  // namespace baton::inspect
