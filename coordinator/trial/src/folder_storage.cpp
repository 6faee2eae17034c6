#include "folder_storage.hpp"

#include <chrono>
#include <vector>

#include "checkpoint/format/description.hpp"
#include "checkpoint/format/model_export.hpp"
#include "core/files.hpp"
#include "core/heartbeat.hpp"
#include "core/json.hpp"
#include "trial/trial_view.hpp"

namespace baton::detail {

constexpr std::chrono::milliseconds kSlowAppend{500};

FolderStorage::FolderStorage(const TrialOptions& options)
    : folder_(options.folder),
      location_(location_of(options)),
      resume_from_(options.resume_from),
      lease_(folder_, options.on_stop_request) {
  refresh_trial(folder_);
}

void FolderStorage::begin(const StartingPoint& start) {
  start_ = start;
  lease_.check();
  clear_leftovers();  // First, since they may be what fills the disk.
  make_directories(folder_ / "logs");
  make_directories(store_.folder());
  // The job that named the checkpoint may have died before it made that name durable.
  file_system().sync_directory(store_.folder());

  if (!start.is_finished) set_log_file(log_file_for(folder_, 0));
  for (const auto& [path, problem] : start.damaged) {
    const Path aside = set_aside(path, "damaged");
    log(LogLevel::warning, "{}. The checkpoint is set aside as {}.", problem,
        aside.filename().string());
  }
  journal_.emplace(folder_);
  // An earlier start that was never recorded had the same number, and may have left a reason.
  clear_abort_reason(folder_, start.attempt);
  log_start();
  if (!start.has_record) set_damaged_record_aside();
}

void FolderStorage::write_record(const RunRecord& record) {
  lease_.check();
  set_log_file(log_file_for(folder_, 0));
  replace_file(folder_ / kRunFile, encode_run_record(record));
}

void FolderStorage::append(std::int64_t iteration, const Metrics& metrics,
                           std::optional<std::int64_t> step) {
  const bool has_pictures = media_.has_waiting();
  const auto write = [&] {
    lease_.check_if_stale();
    if (!has_appended_) journal_.value().roll_back(start_.is_resume ? start_.iteration : 0);
    std::vector<TrackedImage> images;
    if (has_pictures) {
      images = media_.write(start_.attempt, iteration);
      lease_.check_if_stale();  // Writing them may have taken long.
    }
    const auto began = std::chrono::steady_clock::now();
    journal_.value().append(iteration, start_.attempt, metrics, images, step);
    if (std::chrono::steady_clock::now() - began > kSlowAppend) journal_is_slow_ = true;
  };
  // A heartbeat costs more than a report does, so it is used only where the write may be slow.
  if (!has_appended_ || journal_is_slow_ || has_pictures) {
    with_heartbeat(write);
  } else {
    write();
  }
  has_appended_ = true;
}

void FolderStorage::sync() {
  lease_.check_if_stale();
  media_.sync();
  journal_.value().sync();
}

void FolderStorage::finish() {
  lease_.check();
  media_.finish(start_.attempt);
  journal_.value().sync();
  clear_leftovers();  // A reader may have kept a pruned one from going.
}

void FolderStorage::note_full_disk() {
  lease_.check();
  lease_.leave_marker(full_disk_marker(folder_, start_.attempt));
}

void FolderStorage::commit(const Summary& summary, const std::function<void()>& publish) {
  sync();
  vacate(summary.iteration);
  publish();
}

bool FolderStorage::vacate(std::int64_t iteration) {
  const Path name = checkpoint_path(iteration);
  const bool is_taken = path_exists(name);
  lease_.check();  // After the syncs, which may have taken long.
  if (is_taken) {
    log(LogLevel::warning, "{} was put there by hand, and is set aside as {}", name.string(),
        set_aside(name, "leftover").filename().string());
    catalog_.forget(iteration);
  }
  return is_taken;
}

void FolderStorage::abort_save(const std::function<void()>& discard) {
  try {
    lease_.check();
  } catch (const Error&) {
    return;  // The next owner cleans up, and the run's own error says what happened.
  }
  warn_if_cleanup_fails(discard);
  clear_leftovers();
}

void FolderStorage::add_metrics(std::int64_t iteration, const Metrics& metrics) {
  lease_.check();
  replace_file(checkpoint_path(iteration) / kAddedMetricsFile, to_json_text(metrics) + "\n");
}

void FolderStorage::remove_checkpoint(std::int64_t iteration) {
  lease_.check();
  store_.prune(checkpoint_path(iteration));
  catalog_.forget(iteration);
}

bool FolderStorage::write_export(const StoredCheckpoint& checkpoint) {
  if (!has_model(checkpoint)) return false;
  lease_.check();
  export_model(checkpoint, folder_ / kBestModelFolder);
  return true;
}

void FolderStorage::sync_export() { file_system().sync_directory(folder_ / kBestModelFolder); }

void FolderStorage::clear_leftovers() const {
  warn_if_cleanup_fails([this] {
    store_.clear_leftovers();
    clear_unfinished_export(folder_ / kBestModelFolder);
  });
}

void FolderStorage::log_start() const {
  if (start_.is_resume) {
    log(LogLevel::info, "resuming {} from {}{}{}", location_.string(),
        start_name(start_.iteration, start_.is_point), start_.changed_arguments.empty() ? "" : "; ",
        start_.changed_arguments);
  } else if (start_.iteration > 0) {
    log(LogLevel::info, "starting {} from {}", location_.string(), resume_from_.string());
  } else if (start_.attempt > 1) {
    log(LogLevel::warning, "{} has no checkpoint, so it starts over", location_.string());
  }
}

void FolderStorage::set_damaged_record_aside() const {
  if (!path_exists(folder_ / kRunFile)) return;
  const Path aside = unused_name(folder_ / "logs" / "damaged_run.json");
  const std::string problem = run_record_problem(folder_);
  file_system().rename(folder_ / kRunFile, aside);
  log(LogLevel::warning, "{} was damaged ({}) and has been rebuilt; the old one is {}", kRunFile,
      problem, aside.string());
}

void warn_if_cleanup_fails(const std::function<void()>& cleanup) {
  try {
    cleanup();
  } catch (const Error& error) {
    log(LogLevel::warning, "{}. Old files stay for now.", error.what());
  }
}

Path log_file_for(const Path& trial_dir, int rank) {
  return trial_dir / "logs" / (rank_label(rank) + ".log");
}

std::unique_ptr<TrialStorage> open_folder_storage(const TrialOptions& options) {
  file_system().refresh(options.folder);
  make_directories(options.folder);
  return std::make_unique<FolderStorage>(options);
}

}  // namespace baton::detail
