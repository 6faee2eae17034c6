#include "trial/trial.hpp"

#include <fmt/core.h>

#include <utility>

#include "checkpoint/format/layout.hpp"
#include "checkpoint_manager.hpp"
#include "core/heartbeat.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/scheduler.hpp"
#include "starting_point.hpp"
#include "trial/journal_reader.hpp"
#include "trial_storage.hpp"

namespace baton::detail {

Trial::Trial(TrialOptions options)
    : options_(std::move(options)),
      storage_(is_simulated() ? open_simulated_storage(folder()) : open_folder_storage(options_)),
      manager_(std::make_unique<CheckpointManager>(folder(), *storage_, options_.checkpoints)),
      record_(read_run_record(folder()).value_or(RunRecord{})),
      has_own_checkpoints_(!storage_->checkpoints().list().empty()) {}

Trial::~Trial() = default;

Path Trial::proof_of_access() const { return storage_->owner_file(); }
bool Trial::is_asked_to_stop() const { return storage_->is_asked_to_stop(); }
MediaStore& Trial::media() { return storage_->media(); }

std::vector<Path> Trial::candidates() {
  const CheckpointStore store{folder()};
  const auto own = store.list();
  const auto damaged = own.empty() ? store.list_damaged() : std::vector<std::string>{};
  candidates_ = start_candidates(folder(), own, damaged, options_.resume_from);
  if (!own.empty()) return candidates_;
  try {
    for (Path& path : candidates_) path = Checkpoint::open(path).path();
  } catch (const Refusal& refusal) {
    throw Refusal(fmt::format("resume_from: {}", refusal.what()));
  }
  return candidates_;
}

void Trial::choose(const std::optional<Summary>& verified, const std::vector<std::string>& damage) {
  const int journal_attempt = last_journal_line(folder()).value_or(JournalLine{}).attempt;
  start_ =
      std::make_unique<StartingPoint>(choose_start({.trial_dir = folder(),
                                                    .record = record_,
                                                    .journal_attempt = journal_attempt,
                                                    .candidates = std::move(candidates_),
                                                    .has_own_checkpoints = has_own_checkpoints_,
                                                    .damage = damage,
                                                    .verified = verified,
                                                    .params = options_.params,
                                                    .may_change = options_.may_change,
                                                    .new_id = random_token()}));
  record_.id = start_->trial_id;
  attempt_.number = start_->attempt;
  attempt_.start_iteration = attempt_.end_iteration = start_->iteration;
}

void Trial::begin(int world_size, std::vector<std::string> hosts) {
  attempt_.started = unix_time();
  attempt_.world_size = world_size;
  attempt_.hosts = std::move(hosts);
  attempt_.job = scheduler_job_id().value_or("");
  storage_->begin(*start_);
  if (!start_->is_finished) record_attempt();
  export_best();  // The last job may have died before it could.
}

void Trial::record_attempt() {
  if (!record_.attempts.empty() && record_.attempts.back().status == Status::running) {
    complete_dead_attempt(folder(), record_.attempts.back());
  }
  record_.experiment = options_.experiment;
  record_.trial = options_.trial;
  record_.settings = options_.settings;
  record_.params = options_.params;
  record_.attempts.push_back(attempt_);
  is_recorded_ = true;
  storage_->write_record(record_);
}

void Trial::record(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint) {
  manager_->note_report(metrics, has_checkpoint);
  if (!is_recorded_) with_heartbeat([this] { record_attempt(); });
  storage_->append(iteration, metrics, has_checkpoint);
  last_report_ = metrics;
  attempt_.end_iteration = iteration;
}

void Trial::commit(std::int64_t iteration, const std::function<void()>& publish) {
  storage_->commit(iteration, publish);
  manager_->note_saved(iteration);
}

void Trial::abort_save(const std::function<void()>& discard) { storage_->abort_save(discard); }

void Trial::prune() {
  warn_if_cleanup_fails([this] { manager_->prune(); });
  // If HDF5 is not thread-safe, the program may be inside it now, so the export waits for `end`.
  if (hdf5_is_thread_safe()) export_best();
}

void Trial::export_best() {
  try {
    manager_->export_best();
  } catch (const Error& error) {
    log(LogLevel::warning,
        "cannot export the best model: {}. An earlier export stays, and the next save or start "
        "tries again.",
        error.what());
  }
}

Result Trial::end(Status status, const std::string& reason) {
  const bool is_error = status == Status::failed || status == Status::refused;
  Result result{.status = status, .error = is_error ? reason : "", .trial_dir = folder()};
  // Every step runs, whatever became of those before it. The result keeps the first error.
  const auto run_step = [&](const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (result.status == Status::failed || result.status == Status::refused) return;
      result.status = Status::failed;
      result.error = error.what();
      log_message(LogLevel::error, result.error);
    }
  };
  manager_->request_scan();
  if (last_report_) export_best();
  if (is_recorded_) {
    if (is_error) abort_save([] {});          // A save may have been refused part-way.
    if (!is_error && !last_report_) prune();  // The last job may have died before it could.
    run_step([this] { storage_->finish(); });
    attempt_.status = result.status;
    attempt_.reason = result.error.empty() ? reason : result.error;
    attempt_.ended = unix_time();
    record_.attempts.back() = attempt_;
    run_step([this] { storage_->write_record(record_); });
  }
  run_step([&] {
    storage_->describe(options_.checkpoints, result);
    result.metrics =
        last_report_ ? *last_report_ : last_journal_line(folder()).value_or(JournalLine{}).metrics;
  });
  return result;
}

}  // namespace baton::detail
