// A Job's steps that take the trial, find what to start from, and begin the attempt.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <tuple>

#include "checkpoint/storage/bucket.hpp"
#include "checkpoint/storage/store.hpp"
#include "core/address.hpp"
#include "core/files.hpp"
#include "core/process.hpp"
#include "gather_provenance.hpp"
#include "job.hpp"
#include "session/channel/messages.hpp"
#include "session/checkpoint_wire.hpp"
#include "session/recovery/find_point.hpp"
#include "trial/trial_view.hpp"

namespace baton::detail {
namespace {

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
  if (has_bucket && channel_.is_node_leader() && !channel_.is_root())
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
  if (resumption.checkpoint && is_address(context_.location) && channel_.is_node_leader())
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

}  // namespace baton::detail
