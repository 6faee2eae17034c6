#include "job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "checkpoint/storage/bucket.hpp"
#include "checkpoint/storage/folder.hpp"
#include "coordinator/supervisor_link.hpp"
#include "core/address.hpp"
#include "core/process.hpp"
#include "core/secrets.hpp"
#include "launch_check.hpp"
#include "result_wire.hpp"
#include "session/active_session.hpp"
#include "session/channel/messages.hpp"

namespace baton::detail {
namespace {

/// The settings that every rank needs.
struct CommonSettings {
  std::string experiment{};
  std::string trial{};
  std::string trial_dir{};
  std::uint64_t seed = 0;
  double hang_timeout = 0;
  double step_timeout = 0;
  double stop_timeout = 0;
  LogLevel log_level{};
  bool is_simulated = false;
  std::optional<bool> file_per_node{};
  double recovery_interval = -1;  ///< Negative if it is unset.
  std::string recovery_folder{};

  void serialize(auto& archive, unsigned /*version*/) {
    bool is_set = file_per_node.has_value();  // Boost 1.74 does not know std::optional.
    bool value = file_per_node.value_or(false);
    fields(archive, experiment, trial, trial_dir, seed, hang_timeout, step_timeout, stop_timeout,
           log_level, is_simulated, is_set, value, recovery_interval, recovery_folder);
    if (is_set) file_per_node = value;
  }
};

/// Starting MPI can take longer than a short hang_timeout without anything being wrong.
Timeouts start_up_timeouts(const RunConfig& config) {
  const bool has_limit = config.hang_timeout > Seconds{};
  return {.hang = has_limit ? std::max(config.hang_timeout, Seconds{30}) : Seconds{},
          .stop = config.stop_timeout};
}

std::unique_ptr<Sink> make_sink(const RunContext& run, Mirror* mirror) {
  if (run.is_simulated) return make_dry_sink();
  if (is_address(run.location)) {
    return std::make_unique<BucketSink>(
        run.location, [mirror](bucket::Change change) { mirror->publish(std::move(change)); });
  }
  return std::make_unique<FolderSink>(run.trial_dir);
}

}  // namespace

Job::Job(const RunConfig& config)
    : config_(config),
      attempt_(connect_to_supervisor()),
      channel_(attempt_, start_up_timeouts(config)) {}

Result Job::run(const std::function<void()>& train) {
  if (wait_as_standby()) began_ = Coordinator::Clock::now();
  if (channel_.is_root()) tell_supervisor({RunEvent::Kind::entered, channel_.place().world_size});
  try {
    check_launch(channel_.place().world_size);
    agree_on_settings();
    if (!ranks_where(channel_, kStartCall, Attempt::follows_stop()).empty()) {
      attempt_.begin_ending(
          {Ending::Kind::stopped, "the job is stopping, so this fit has not begun"});
      attempt_.throw_if_unwinding();
    }
    open_datasets();
    open_trial();
    find_start();
    check_contents();
    begin_attempt();
  } catch (...) {
    channel_.share_failure(set_up_failure(), true);
    attempt_.finish_unwinding();
  }
  bool has_spent_points = false;
  if (attempt_.state() == Attempt::State::starting) {
    long_wait_.emplace();
    const std::unique_ptr<Sink> sink = make_sink(context_, mirror_.get());
    Session session{channel_, context_, *shards_, *sink, coordinator_.get()};
    session.run(train);
    has_spent_points = session.has_spent_points();
  }
  attempt_.set_recorder({});
  if (has_spent_points && channel_.is_node_leader() && context_.points.folder)
    with_heartbeat([this] { context_.points.folder->remove(); });
  with_heartbeat([this] { readable_.reset(); });
  // Every rank is done with its files before any can leave, which would end the others.
  Result result = share_result(channel_, [this] { return conclude(); });
  long_wait_.reset();
  attempt_.end(result.exit_code());
  return result;
}

Status Job::status_of(const Ending& ending) {
  constexpr std::array kStatuses{Status::failed, Status::refused, Status::preempted};
  return kStatuses.at(static_cast<std::size_t>(ending.kind));
}

Ending Job::set_up_failure() const {
  Ending ending = ending_for_current_exception();
  // Only the lowest rank's is shown, so any other than rank 0 has met something that rank 0 did
  // not.
  if (!channel_.is_root()) {
    ending.message =
        fmt::format("{}: {}", channel_.roster().name(channel_.place().rank), ending.message);
  }
  return ending;
}

void Job::agree_on_settings() {
  remember_secrets(config_.params);
  const CommonSettings common = from_root(channel_, kStartCall, [this] {
    settings_ = resolve_settings(config_);
    const RunConfig& config = settings_.config;
    return CommonSettings{config.experiment,
                          config.trial,
                          settings_.trial_dir(),
                          config.seed,
                          config.hang_timeout.count(),
                          config.step_timeout.count(),
                          config.stop_timeout.count(),
                          settings_.log_level,
                          config.checkpoints.simulate,
                          config.checkpoints.file_per_node,
                          config.recovery.interval.value_or(Seconds{-1}).count(),
                          config.recovery.folder};
  });
  context_ = {.experiment = common.experiment,
              .trial = common.trial,
              .location = common.trial_dir,
              .params = settings_.config.params,
              .seed = common.seed,
              .is_simulated = common.is_simulated,
              .file_per_node = common.file_per_node};
  if (common.recovery_interval > 0) context_.points.interval = Seconds{common.recovery_interval};
  if (common.recovery_interval != 0 && !common.is_simulated)
    recovery_root_ = common.recovery_folder;
  if (is_address(context_.location)) bucket::start_client();
  set_log_level(common.log_level);
  channel_.set_timeouts(
      {Seconds{common.hang_timeout}, Seconds{common.step_timeout}, Seconds{common.stop_timeout}});
}

void Job::close_mirror(Result& result) {
  try {
    mirror_->close();
  } catch (const Error& error) {
    if (result.status == Status::finished || result.status == Status::preempted) {
      result.status = Status::failed;
      result.error = fmt::format("{}. What was not uploaded is in {} until the next start.",
                                 error.what(), mirror_->folder().string());
      log_message(LogLevel::error, result.error);
    }
  }
  long_wait_.reset();
  mirror_.reset();
}

Result Job::conclude() {
  const std::optional<Ending> ending = attempt_.ending();
  Status status = ending ? status_of(*ending) : Status::finished;
  std::string reason = ending ? ending->message : "";
  if (!ending && shards_->has_looped_in_vain())
    reason = trial_->refusal_of_idle_branch(shards_->has_begun_own_loop());
  if (!ending && !reason.empty()) {
    status = Status::refused;
    log_message(LogLevel::error, reason);
  }
  Result result{.status = status, .error = reason, .trial_dir = context_.location};
  if (coordinator_) {
    if (status == Status::preempted) {
      reason = fmt::format("stopped by {}{}{}", coordinator_->stop_reason(),
                           reason.empty() ? "" : "; ", reason);
    }
    result = trial_->end(status, reason);
  }
  if (result.status == Status::preempted && !coordinator_) {
    log(LogLevel::info, "{}", reason);
    result.error.clear();
  } else if (result.status == Status::preempted) {
    log(LogLevel::info, "{}. Run it again to go on from {}.", reason,
        result.latest_checkpoint ? result.latest_checkpoint->path().filename().string()
                                 : "the start");
  }
  // The trial is let go first, so that a slow tracker keeps no other job from it. One in a
  // bucket stays held, since the trackers' files have yet to be uploaded.
  coordinator_.reset();
  trial_.reset();
  if (tracking_) {
    tracking_->finish(settings_.config.tracker_timeout, [&] {
      const Signals signals = received_signals();
      return result.status != Status::finished || signals.user || signals.terminate;
    });
  }
  set_log_file({});
  if (mirror_) close_mirror(result);
  if (result.status == Status::preempted && is_job_stopping())
    tell_supervisor({RunEvent::Kind::job_stopped});
  tell_supervisor({RunEvent::Kind::ended, static_cast<std::int64_t>(result.status)});
  return result;
}

}  // namespace baton::detail
