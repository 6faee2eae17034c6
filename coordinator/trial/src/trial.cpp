#include "trial/trial.hpp"

#include <fmt/core.h>

#include <utility>

#include "checkpoint/format/layout.hpp"
#include "checkpoint_manager.hpp"
#include "core/heartbeat.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/scheduler.hpp"
#include "core/text.hpp"
#include "keep_rules_record.hpp"
#include "starting_point.hpp"
#include "trial/journal_reader.hpp"
#include "trial_storage.hpp"

namespace baton::detail {

Trial::Trial(TrialOptions options)
    : options_(std::move(options)),
      storage_(is_simulated() ? open_simulated_storage(folder()) : open_folder_storage(options_)),
      record_(read_run_record(folder()).value_or(RunRecord{})),
      has_own_checkpoints_(!storage_->checkpoints().list().empty()) {
  settle_keep_rules(record_, options_.set_from_outside, options_.checkpoints, options_.settings);
  manager_ = std::make_unique<CheckpointManager>(folder(), *storage_, options_.checkpoints);
}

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
                                                    .new_id = random_token(),
                                                    .resume_from = options_.resume_from,
                                                    .arguments = options_.arguments}));
  // The record names the source that was used.
  if (start_->is_resume && record_.settings.contains("resume_from")) {
    options_.settings.set("resume_from", record_.settings.at("resume_from"));
  } else if (!start_->is_resume && !options_.resume_from.empty()) {
    options_.settings.set("resume_from", options_.resume_from.string());
  }
  record_.id = start_->trial_id;
  attempt_.number = start_->attempt;
  attempt_.start_iteration = attempt_.end_iteration = start_->iteration;
}

std::string Trial::refusal_without_batches() const {
  if (!start_->is_finished || start_->changed_arguments.empty()) return {};
  return fmt::format(
      "{} has finished, and has no batch left to train on, but {}. Its result would be that of the "
      "old ones. Start another trial with --trial NAME, or raise the limit of its stream.",
      folder().string(), start_->changed_arguments);
}

void Trial::begin(int world_size, std::vector<std::string> hosts) {
  attempt_.started = unix_time();
  attempt_.world_size = world_size;
  attempt_.hosts = std::move(hosts);
  attempt_.job = scheduler_job_id().value_or("");
  attempt_.arguments = options_.arguments;
  attempt_.threads = environment("OMP_NUM_THREADS").value_or("");
  storage_->begin(*start_);
  if (!start_->is_finished) record_attempt();
  export_best();  // The last job may have died before it could.
}

void Trial::record_attempt() {
  // Before any write, since this may be what frees a full disk.
  if (start_->is_resume && best_to_keep(options_.checkpoints) != kKeepAll) {
    warn_if_cleanup_fails([this] { manager_->prune(); });
  }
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
  storage_->append(iteration, metrics);
  last_report_ = metrics;
  attempt_.end_iteration = iteration;
}

void Trial::commit(const Summary& summary, const std::function<void()>& publish) {
  storage_->commit(summary, publish);
  manager_->note_saved(summary.iteration, summary.is_provisional);
}

void Trial::add_score(std::int64_t iteration, double score) {
  warn_if_cleanup_fails([&] {
    manager_->add_score(iteration, score);
    prune();
  });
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
    const CheckpointConfig& config = options_.checkpoints;
    storage_->describe(config, result);
    if (result.latest_checkpoint && !order_of(config.metric, config.order)) {
      log(LogLevel::warning,
          "the result has no best checkpoint: set checkpoints.order to say whether the highest or "
          "the lowest {} is",
          quote(config.metric));
    }
    result.metrics =
        last_report_ ? *last_report_ : last_journal_line(folder()).value_or(JournalLine{}).metrics;
  });
  return result;
}

}  // namespace baton::detail
