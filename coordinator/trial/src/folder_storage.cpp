// The TrialStorage that writes a trial's folder. All of an attempt's lease checks are in this file.

#include <chrono>
#include <optional>
#include <vector>

#include "checkpoint/format/description.hpp"
#include "checkpoint/format/model_export.hpp"
#include "core/files.hpp"
#include "core/heartbeat.hpp"
#include "core/json.hpp"
#include "trial/journal.hpp"
#include "trial/lease.hpp"
#include "trial/trial_view.hpp"
#include "trial_storage.hpp"

namespace baton::detail {
namespace {

class FolderStorage final : public TrialStorage {
 public:
  explicit FolderStorage(const TrialOptions& options)
      : folder_(options.folder),
        resume_from_(options.resume_from),
        lease_(folder_, options.on_stop_request) {
    refresh_trial(folder_);
  }

  [[nodiscard]] Path owner_file() const override { return lease_.file(); }
  [[nodiscard]] bool is_asked_to_stop() const override { return lease_.is_asked_to_stop(); }
  [[nodiscard]] LogLevel action_log_level() const override { return LogLevel::debug; }
  MediaStore& media() override { return media_; }
  CheckpointCatalog& checkpoints() override { return catalog_; }

  void begin(const StartingPoint& start) override {
    start_ = start;
    lease_.check();
    clear_leftovers();  // First, since they may be what fills the disk.
    make_directories(folder_ / "logs");
    make_directories(store_.folder());
    // The job that named the checkpoint may have died before it made that name durable.
    file_system().sync_directory(store_.folder());

    if (!start.is_finished) set_log_file(log_file_for(folder_, 0));
    for (const auto& [path, problem] : start.damaged) {
      const Path aside = store_.set_aside(path, "damaged");
      log(LogLevel::warning, "{}. The checkpoint is set aside as {}.", problem,
          aside.filename().string());
    }
    journal_.emplace(folder_);
    // An earlier start that was never recorded had the same number, and may have left a reason.
    clear_abort_reason(folder_, start.attempt);
    log_start();
    if (!start.has_record) set_damaged_record_aside();
  }

  void write_record(const RunRecord& record) override {
    lease_.check();
    set_log_file(log_file_for(folder_, 0));
    replace_file(folder_ / kRunFile, encode_run_record(record));
  }

  void append(std::int64_t iteration, const Metrics& metrics) override {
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
      journal_.value().append(iteration, start_.attempt, metrics, images);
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

  void sync() override {
    lease_.check_if_stale();
    media_.sync();
    journal_.value().sync();
  }

  void finish() override {
    lease_.check();
    media_.finish(start_.attempt);
    journal_.value().sync();
    clear_leftovers();  // A reader may have kept a pruned one from going.
  }

  void note_full_disk() override {
    lease_.check();
    lease_.leave_marker(full_disk_marker(folder_, start_.attempt));
  }

  void commit(const Summary& summary, const std::function<void()>& publish) override {
    sync();
    const Path name = store_.folder() / checkpoint_name(summary.iteration);
    const bool is_taken = path_exists(name);
    lease_.check();  // After the syncs, which may have taken long.
    if (is_taken) {
      log(LogLevel::warning, "{} was put there by hand, and is set aside as {}", name.string(),
          store_.set_aside(name, "leftover").filename().string());
      catalog_.forget(summary.iteration);
    }
    publish();
  }

  void abort_save(const std::function<void()>& discard) override {
    try {
      lease_.check();
    } catch (const Error&) {
      return;  // The next owner cleans up, and the run's own error says what happened.
    }
    warn_if_cleanup_fails(discard);
    clear_leftovers();
  }

  void add_metrics(std::int64_t iteration, const Metrics& metrics) override {
    lease_.check();
    replace_file(store_.folder() / checkpoint_name(iteration) / kAddedMetricsFile,
                 to_json_text(metrics) + "\n");
  }

  void remove_checkpoint(std::int64_t iteration) override {
    lease_.check();
    store_.prune(store_.folder() / checkpoint_name(iteration));
    catalog_.forget(iteration);
  }

  bool write_export(const StoredCheckpoint& checkpoint) override {
    if (!has_model(checkpoint)) return false;
    lease_.check();
    export_model(checkpoint, folder_ / kBestModelFolder);
    return true;
  }

  void sync_export() override { file_system().sync_directory(folder_ / kBestModelFolder); }

  void describe(const CheckpointConfig& config, Result& result) override {
    catalog_.describe(config, result);
  }

 private:
  static constexpr std::chrono::milliseconds kSlowAppend{500};

  void clear_leftovers() const {
    warn_if_cleanup_fails([this] {
      store_.clear_leftovers();
      clear_unfinished_export(folder_ / kBestModelFolder);
    });
  }

  void log_start() const {
    if (start_.is_resume) {
      log(LogLevel::info, "resuming {} from {}{}{}", folder_.string(),
          start_name(start_.iteration, start_.is_point),
          start_.changed_arguments.empty() ? "" : "; ", start_.changed_arguments);
    } else if (start_.iteration > 0) {
      log(LogLevel::info, "starting {} from {}", folder_.string(), resume_from_.string());
    } else if (start_.attempt > 1) {
      log(LogLevel::warning, "{} has no checkpoint, so it starts over", folder_.string());
    }
  }

  void set_damaged_record_aside() const {
    if (!path_exists(folder_ / kRunFile)) return;
    const Path aside = unused_name(folder_ / "logs" / "damaged_run.json");
    const std::string problem = run_record_problem(folder_);
    file_system().rename(folder_ / kRunFile, aside);
    log(LogLevel::warning, "{} was damaged ({}) and has been rebuilt; the old one is {}", kRunFile,
        problem, aside.string());
  }

  Path folder_;
  Path resume_from_;
  Lease lease_;  ///< Before the writers, so that it is released after they have stopped.
  CheckpointStore store_{folder_};
  CheckpointCatalog catalog_{folder_};
  MediaStore media_{folder_};
  std::optional<Journal> journal_;
  StartingPoint start_;
  bool has_appended_ = false;
  bool journal_is_slow_ = false;
};

}  // namespace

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
