#include "job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <tuple>

#include "checkpoint/storage/bucket.hpp"
#include "checkpoint/storage/folder.hpp"
#include "checkpoint/storage/store.hpp"
#include "coordinator/supervisor_link.hpp"
#include "core/address.hpp"
#include "core/files.hpp"
#include "core/process.hpp"
#include "core/secrets.hpp"
#include "core/text.hpp"
#include "data/table.hpp"
#include "gather_provenance.hpp"
#include "launch_check.hpp"
#include "result_wire.hpp"
#include "session/active_session.hpp"
#include "session/channel/messages.hpp"
#include "session/checkpoint_wire.hpp"
#include "session/recovery/find_point.hpp"
#include "trial/trial_view.hpp"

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

Status status_of(const Ending& ending) {
  constexpr std::array kStatuses{Status::failed, Status::refused, Status::preempted};
  return kStatuses.at(static_cast<std::size_t>(ending.kind));
}

std::unique_ptr<Sink> make_sink(const RunContext& run, Mirror* mirror) {
  if (run.is_simulated) return make_dry_sink();
  if (is_address(run.location)) {
    return std::make_unique<BucketSink>(
        run.location, [mirror](bucket::Change change) { mirror->publish(std::move(change)); });
  }
  return std::make_unique<FolderSink>(run.trial_dir);
}

using Sizes = std::map<std::string, std::int64_t>;

bool check_same_datasets(const Roster& roster, const std::vector<Sizes>& all) {
  const auto describe = [](const Sizes& sizes, Sizes::const_iterator at) {
    return at == sizes.end() ? "no more"
                             : fmt::format("{} with {} samples", quote(at->first), at->second);
  };
  for (int rank = 0; const Sizes& sizes : all) {
    if (sizes != all[0]) {
      const auto [ours, theirs] = std::ranges::mismatch(all[0], sizes);
      throw Refusal(fmt::format("ranks read different datasets: {} has {}, but {} has {}",
                                roster.name(0), describe(all[0], ours), roster.name(rank),
                                describe(sizes, theirs)));
    }
    ++rank;
  }
  return true;
}

Path storage_of(const Path& trial_dir) { return trial_dir.parent_path().parent_path(); }

/// After a restart, the trial that the last attempt had must still be there. So must its storage,
/// where the program's earlier `fit` calls would start over.
void refuse_to_start_over(const Path& folder) {
  const auto refuse = [&](std::string_view what) {
    throw Refusal(fmt::format(
        "cannot go on with {}: {} moved, removed or unmounted while the job ran. Run it again once "
        "that is mended, or to start over.",
        folder.string(), what));
  };
  if (folder_before_restart(storage_of(folder)).has_value() &&
      list_if_present(storage_of(folder)).empty())
    refuse("its storage was");
  const std::optional<bool> had_checkpoint = folder_before_restart(folder);
  if (!had_checkpoint) return;
  refresh_trial(folder);
  if (!CheckpointStore{folder}.iterations().empty()) return;
  if (!path_exists(folder / kRunFile)) refuse("that folder was");
  if (*had_checkpoint) refuse("its checkpoints were");
}

bool can_write(const Path& file) {
  try {
    file_system().open(file, OpenMode::update);
    return true;
  } catch (const IoError&) {
    return false;
  }
}

/// Runs a step that touches the trial. An error that comes of the path itself is a bad setting.
template <typename Step>
auto refusing_bad_paths(const Step& step) {
  return [&step] {
    try {
      return step();
    } catch (const IoError& error) {
      constexpr std::array kOfThePath{EACCES,  EPERM,  EROFS, ENOENT,
                                      ENOTDIR, EISDIR, ELOOP, ENAMETOOLONG};
      if (std::ranges::count(kOfThePath, error.code()) == 0) throw;
      throw Refusal(
          fmt::format("{}. Choose a storage folder that this user can write.", error.what()));
    }
  };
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
  if (has_spent_points && is_node_leader() && context_.points.folder)
    with_heartbeat([this] { context_.points.folder->remove(); });
  with_heartbeat([this] { readable_.reset(); });
  // Every rank is done with its files before any can leave, which would end the others.
  Result result = share_result(channel_, [this] { return conclude(); });
  long_wait_.reset();
  attempt_.end(result.exit_code());
  return result;
}

bool Job::is_node_leader() const {
  return channel_.roster().node(channel_.place().rank).ranks[0] == channel_.place().rank;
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

void Job::open_datasets() {
  FileIndexes indexes;
  if (channel_.place().world_size > 1) {
    with_heartbeat([&] { indexes = index_own_files(config_.datasets, channel_.place()); });
    indexes = merge_at_root(
        channel_, kStartCall, std::move(indexes),
        [](FileIndexes& all, FileIndexes more) { all.merge(more); },
        [](FileIndexes& all) { return std::move(all); });
  }
  with_heartbeat([&] {
    shards_ = std::make_unique<Shards>(config_.datasets, context_.seed, channel_.place(),
                                       std::move(indexes));
  });
  ask_root(channel_, kStartCall, shards_->sizes(), [this](const std::vector<Sizes>& all) {
    return check_same_datasets(channel_.roster(), all);
  });
}

void Job::open_trial() {
  const auto open = [this] {
    TrialOptions options = settings_.trial_options();
    options.on_stop_request = [] {
      tell_supervisor({RunEvent::Kind::stop_command});
      stop_job(true);
    };
    refuse_to_start_over(options.folder);
    if (is_address(options.folder) && !context_.is_simulated) {
      mirror_ = std::make_unique<Mirror>(options.folder, options.on_stop_request);
      options.mirror = mirror_.get();
      options.folder = mirror_->folder();
    }
    trial_ = std::make_unique<Trial>(std::move(options));
    return std::pair{trial_->folder().string(), trial_->proof_of_access().string()};
  };
  std::string proof;
  std::tie(context_.trial_dir, proof) = from_root(channel_, kStartCall, refusing_bad_paths(open));
  context_.metric =
      from_root(channel_, kStartCall, [this] { return trial_->checkpoints().metric; });
  // A simulation needs no proof: whether a rank can read a checkpoint is tested by reading it.
  context_.sees_folder = channel_.is_root() || context_.is_simulated;
  if (!context_.sees_folder) with_heartbeat([&] { context_.sees_folder = can_write(proof); });
  const bool has_bucket = is_address(context_.location) && !context_.is_simulated;
  if (has_bucket && is_node_leader() && !channel_.is_root())
    with_heartbeat([this] { bucket::check_server(context_.location); });
  context_.sees_storage = context_.sees_folder || has_bucket;
  context_.all_see_storage = ranks_where(channel_, kStartCall, !context_.sees_storage).empty();
}

std::shared_ptr<NodeFolder> Job::node_folder(const std::string& trial_id) const {
  if (recovery_root_.empty()) return nullptr;
  return std::make_shared<NodeFolder>(recovery_root_, context_.location / kRunFile, trial_id);
}

std::shared_ptr<const StoredCheckpoint> Job::find_recovery_point() {
  Lineage lineage;
  const auto folder = node_folder(from_root(channel_, kStartCall, [&] {
    lineage = trial_->lineage();
    return trial_->id();
  }));
  if (!folder) return nullptr;
  const FoundPoint found = find_point(
      channel_, *folder, lineage, [this](const std::string& name, double time, Summary& summary) {
        trial_->adopt_point(name, time, summary);
      });
  // It holds the claim that keeps other jobs' sweeps from the point.
  if (found.checkpoint) context_.points.folder = folder;
  context_.points.start_slot = found.slot;
  context_.points.unsaved_since = found.checkpoint ? found.unsaved_since : unix_time();
  return found.checkpoint;
}

void Job::find_start() {
  std::vector<Path> candidates;
  if (trial_) with_heartbeat([&] { candidates = trial_->candidates(); });
  Resumption resumption{.checkpoint = find_recovery_point(), .is_visible = true};
  if (resumption.checkpoint && is_address(context_.location) && is_node_leader())
    with_heartbeat([this] { remove_old_copies(channel_, context_.location); });
  if (!resumption.checkpoint)
    resumption =
        find_good_checkpoint(channel_, candidates, context_.sees_folder, context_.location);

  std::optional<Summary> start;
  if (resumption.checkpoint) start = resumption.checkpoint->summary();
  std::tie(context_.trial_id, context_.points.token) = from_root(channel_, kStartCall, [&] {
    trial_->choose(start, resumption.damage);
    return std::pair{trial_->id(), trial_->point_token()};
  });
  if (!context_.points.folder) context_.points.folder = node_folder(context_.trial_id);
  if (start) resume_datasets(*start, resumption.checkpoint->folder());

  readable_ = std::make_unique<ReadableCheckpoint>(channel_, resumption,
                                                   context_.trial_id + context_.location.string());
  context_.checkpoint = readable_->get();
}

void Job::resume_datasets(const Summary& start, const Path& checkpoint) {
  with_heartbeat([&] { shards_->resume(start.positions, checkpoint.string()); });
  if (config_.datasets.empty()) return;
  for (const SkippedBatches& skip :
       from_root(channel_, kStartCall, [this] { return trial_->skips(); }))
    shards_->skip(skip.dataset, {skip.first, skip.end});
}

void Job::check_contents() {
  using Texts = std::map<std::string, std::string>;
  using Fingerprints = std::map<std::string, Metrics>;
  if (config_.datasets.empty()) return;
  Fingerprints own;
  with_heartbeat([&] { own = shards_->fingerprints(); });
  auto [differences,
        refusal] = ask_root(channel_, kStartCall, own, [&](std::vector<Fingerprints>& all) {
    Texts found;
    for (std::size_t rank = 1; rank < all.size(); ++rank) {
      for (const auto& [name, sums] : own) {
        const std::string column = differing_column(sums, all[rank][name]);
        if (column.empty()) continue;
        found.try_emplace(name, fmt::format("ranks 0 and {} have different samples in column {}",
                                            rank, quote(column)));
      }
    }
    for (const auto& [name, sums] : own) {
      // What a checkpoint stores must be the same on all ranks.
      const auto lacks_some = [&](Fingerprints& other) { return other[name] != own[name]; };
      if (std::ranges::any_of(all, lacks_some)) found.try_emplace(name);
    }
    return std::pair{found, trial_->refusal_without_batches()};
  });
  for (const auto& [name, sums] : own) {
    const Metrics shared = differences.contains(name) ? Metrics{} : sums;
    shards_->set_checks(name, {shared, differences[name], refusal});
  }
}

int Job::begin_on_root() {
  std::vector<std::string> hosts;
  for (const auto& node : channel_.roster().resources.nodes) hosts.push_back(node.host);
  const Provenance provenance = gather_provenance(settings_, config_.params, trial_->attempt());
  trial_->begin(channel_.place().world_size, std::move(hosts), shards_->finished_steps(),
                provenance);
  coordinator_ = std::make_unique<Coordinator>(
      *trial_, settings_.config, began_, channel_.watchdog(),
      context_.checkpoint ? &CheckpointAccess::stored(*context_.checkpoint)->summary() : nullptr);
  // Or frequent failures would put off the next checkpoint for ever.
  if (context_.starts_from_point())
    coordinator_->note_unsaved_time(Seconds{unix_time() - context_.points.unsaved_since});
  if (!trial_->is_simulated()) {
    for (const Path& folder : {storage_of(trial_->location()), trial_->location()})
      tell_supervisor({RunEvent::Kind::began, key_of_folder(folder)});
    const bool is_copied = !provenance.output.empty() && !trial_->was_finished();
    tell_supervisor({RunEvent::Kind::output, 0,
                     is_copied ? trial_->folder() / provenance.output : "/dev/null"});
    if (trial_->has_own_checkpoints()) tell_supervisor({RunEvent::Kind::resumed});
    if (context_.checkpoint && context_.starts_from_point()) {
      tell_supervisor(
          {RunEvent::Kind::recovered,
           context_.checkpoint->iteration() + shards_->progress().steps + shards_->loop_steps()});
    }
    tracking_ =
        std::make_unique<Tracking>(settings_.config.trackers, trial_->folder(), trial_->location());
  }
  return trial_->attempt();
}

void Job::begin_attempt() {
  context_.attempt =
      from_root(channel_, kStartCall, refusing_bad_paths([this] { return begin_on_root(); }));
  if (!context_.sees_folder || context_.is_simulated) return;
  if (!channel_.is_root()) set_log_file(log_file_for(context_.trial_dir, channel_.place().rank));
  attempt_.set_recorder(
      [folder = context_.trial_dir, attempt = context_.attempt](const Ending& ending) {
        return record_abort_reason(folder, attempt, status_of(ending), ending.message);
      });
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
  const Status status = ending ? status_of(*ending) : Status::finished;
  std::string reason = ending ? ending->message : "";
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
