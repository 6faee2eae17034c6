#include "trial/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "checkpoint/format/layout.hpp"
#include "checkpoint_manager.hpp"
#include "core/address.hpp"
#include "core/files.hpp"
#include "core/heartbeat.hpp"
#include "core/json.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/scheduler.hpp"
#include "core/text.hpp"
#include "keep_rules_record.hpp"
#include "starting_point.hpp"
#include "trial/journal_bisect.hpp"
#include "trial/journal_reader.hpp"
#include "trial/mirror.hpp"
#include "trial/trial_view.hpp"
#include "trial_storage.hpp"

namespace baton::detail {
namespace {

std::unique_ptr<TrialStorage> open_storage(const TrialOptions& options) {
  if (options.checkpoints.simulate) return open_simulated_storage(options.folder);
  return options.mirror != nullptr ? open_bucket_storage(options) : open_folder_storage(options);
}

/// Its step is 0 for now if it has any, since only the datasets can count them.
Parent parent_at(const Path& checkpoint, const Summary& summary) {
  return {.id = summary.trial_id,
          .checkpoint = checkpoint,
          .iteration = summary.iteration,
          .attempt = summary.attempt,
          .step = summary.positions.empty() ? std::nullopt : std::optional<std::int64_t>{0}};
}

/// Nothing unless the checkpoint is still in that trial.
std::optional<RunRecord> record_of(const Parent& parent) {
  const Path folder = parent.checkpoint.parent_path();
  if (folder.filename() != kCheckpointsFolder) return std::nullopt;
  auto record = read_run_record(folder.parent_path());
  return record && record->id == parent.id ? record : std::nullopt;
}

/// Whether a branch has the params and the arguments of its parent's last attempt.
bool is_replay(const RunRecord& branch, const Parent& parent, const AttemptRecord& attempt) {
  try {
    const auto original = record_of(parent);
    return original && !original->attempts.empty() &&
           to_json_text(original->params) == to_json_text(branch.params) &&
           original->attempts.back().arguments == attempt.arguments;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

const Path& location_of(const TrialOptions& options) {
  return options.mirror != nullptr ? options.mirror->address() : options.folder;
}

Trial::Trial(TrialOptions options)
    : options_(std::move(options)),
      storage_(open_storage(options_)),
      record_(read_run_record(folder()).value_or(RunRecord{})) {
  storage_->checkpoints().set_trial_id(record_.id);
  settle_keep_rules(record_, options_.set_from_outside, options_.checkpoints, options_.settings);
  own_rules_ = options_.checkpoints;
  if (const auto rules = adopted_rules(record_))
    options_.checkpoints = adopt_rules(own_rules_, *rules, options_.settings);
  manager_ = std::make_unique<CheckpointManager>(location(), *storage_, options_.checkpoints);
}

Trial::~Trial() = default;

const Path& Trial::location() const { return location_of(options_); }
Path Trial::proof_of_access() const { return storage_->owner_file(); }
bool Trial::is_asked_to_stop() const { return storage_->is_asked_to_stop(); }
bool Trial::is_resume() const { return start_->is_resume; }
bool Trial::was_finished() const { return start_->is_finished; }
MediaStore& Trial::media() { return storage_->media(); }

void Trial::leave_out_foreign(std::map<std::int64_t, Path>& found) {
  CheckpointCatalog& catalog = storage_->checkpoints();
  const bool has_any = !found.empty();
  std::set<std::string> ids;
  const Iterations present = catalog.list();
  for (const std::int64_t iteration : present | std::views::reverse) {
    if (catalog.load(iteration)) {
      if (!record_.id.empty()) break;
      ids.insert(catalog.cached().at(iteration)->summary().trial_id);
    }
    if (catalog.is_foreign(iteration)) found.erase(iteration);
  }
  // A trial that has lost only its record still has a history. This one was never run.
  if (!ids.empty() && !ids.begin()->empty() && !path_exists(folder() / kJournalFile) &&
      !path_exists(folder() / "logs")) {
    found.clear();
  } else if (ids.size() > 1) {
    throw Refusal(fmt::format(
        "cannot resume {}: it has checkpoints of {} trials, and no run.json to say which are its "
        "own. Move the others out, or give one to a new trial as resume_from.",
        location().string(), ids.size()));
  }
  if (has_any && found.empty() && options_.resume_from.empty()) {
    throw Refusal(fmt::format(
        "cannot resume {}: its checkpoints are another trial's. Give one as resume_from to start "
        "from it, or move them out to start over.",
        location().string()));
  }
}

std::vector<Path> Trial::candidates() {
  const CheckpointStore store{location()};
  auto own = store.list();
  leave_out_foreign(own);
  has_own_checkpoints_ = !own.empty();
  if (has_own_checkpoints_) newest_checkpoint_ = own.rbegin()->first;
  const auto damaged = own.empty() ? store.list_damaged() : std::vector<std::string>{};
  candidates_ = start_candidates(location(), own, damaged, options_.resume_from);
  if (!own.empty()) return candidates_;
  try {
    for (Path& path : candidates_) path = Checkpoint::open(path).path();
  } catch (const Refusal& refusal) {
    throw Refusal(fmt::format("resume_from: {}", refusal.what()));
  }
  return candidates_;
}

Lineage Trial::lineage() const {
  const Path& source = options_.resume_from;
  if (!has_own_checkpoints_ && !source.empty() && !began_from(record_, source)) return {};
  return lineage_of(record_, last_journal_line(folder()).value_or(JournalLine{}),
                    newest_checkpoint_);
}

void Trial::adopt_point(const std::string& name, double time, Summary& summary) {
  attempt_.start_point = name;
  attempt_.start_point_time = time;
  summary.trial_id = record_.id;
  summary.attempt = record_.attempts.back().number;
  summary.params = record_.params;
  if (const auto journal = open_journal(folder())) {
    read_lines_backwards(*journal, [&](std::int64_t /*offset*/, std::string_view text) {
      const auto line = parse_journal_line(text);
      if (line && line->iteration == summary.iteration) summary.metrics = line->metrics;
      return !line || line->iteration > summary.iteration;
    });
  }
  if (CheckpointCatalog& catalog = storage_->checkpoints(); catalog.load(newest_checkpoint_)) {
    summary.non_finite_at_start =
        catalog.cached().at(newest_checkpoint_)->summary().non_finite_at_start;
  }
}

void Trial::choose(const std::optional<Summary>& verified, const std::vector<std::string>& damage) {
  // All that were newer are damaged, so `leave_out_foreign` has not come this far.
  if (verified && !verified->is_point && has_own_checkpoints_) {
    if (const auto problem =
            foreign_problem({candidates_.at(damage.size()), *verified}, record_.id))
      throw Refusal(*problem + " Move it out to go on with this one.");
  }
  const int journal_attempt = last_journal_line(folder()).value_or(JournalLine{}).attempt;
  const Path source = candidates_.empty() ? Path{} : candidates_.front();
  start_ =
      std::make_unique<StartingPoint>(choose_start({.trial_dir = location(),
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
  if (!start_->is_resume) {
    record_.parent.reset();
    if (verified) {
      record_.parent = parent_at(full_path(source), *verified);
      // The checkpoint stores only those that it has passed.
      record_.skips = record_of(*record_.parent).value_or(RunRecord{}).skips;
    }
  }
  record_.id = start_->trial_id;
  storage_->checkpoints().set_trial_id(record_.id);
  attempt_.number = start_->attempt;
  attempt_.points = random_token().substr(0, 16);
  if (!start_->is_point) attempt_.start_point.clear();
  attempt_.start_iteration = attempt_.end_iteration = start_->iteration;
}

std::string Trial::refusal_without_batches() const {
  if (!start_->is_finished || start_->changed_arguments.empty()) return {};
  return fmt::format(
      "{} has finished, and has no batch left to train on, but {}. Its result would be that of the "
      "old ones. Start another trial with --trial NAME, or raise the limit of its stream.",
      location().string(), start_->changed_arguments);
}

std::string Trial::refusal_of_idle_branch(bool has_frameworks_loop) const {
  constexpr std::int64_t kClosingReports = 2;  // An evaluation and a save.
  const Parent parent = record_.parent.value_or(Parent{});
  if (parent.step.value_or(0) == 0 || attempt_.start_step != parent.step) return {};
  if (!has_frameworks_loop && attempt_.end_iteration > parent.iteration + kClosingReports)
    return {};
  std::string message = fmt::format(
      "{} has trained on no batch, so its result would be its parent's. It goes on from step {}, "
      "and a limit of steps or epochs includes those. Raise the limit, or to evaluate only, "
      "restore the checkpoint and leave the training loop out.",
      location().string(), parent.step.value_or(0));
  if (!is_replay(record_, parent, attempt_)) return message;
  log_message(LogLevel::warning, message);
  return {};
}

void Trial::settle_steps(std::optional<std::int64_t> step) {
  if (!start_->is_resume && record_.parent && record_.parent->step) record_.parent->step = step;
  const auto last = last_journal_line(folder());
  is_without_steps_ = last && !last->step;
  if (is_without_steps_) return;
  // Nothing is less than any number.
  if (start_->is_resume) step = std::max(step, step_at(folder(), start_->iteration));
  attempt_.start_step = attempt_.end_step = step;
}

void Trial::begin(int world_size, std::vector<std::string> hosts, std::optional<std::int64_t> step,
                  Provenance provenance) {
  attempt_.provenance = std::move(provenance);
  attempt_.started = unix_time();
  attempt_.world_size = world_size;
  attempt_.hosts = std::move(hosts);
  attempt_.job = scheduler_job_id().value_or("");
  attempt_.arguments = options_.arguments;
  attempt_.threads = environment("OMP_NUM_THREADS").value_or("");
  storage_->begin(*start_);
  settle_steps(step);
  if (!start_->is_finished) record_attempt();
  export_best();  // The last job may have died before it could.
  manager_->find_lenders();
}

void Trial::adopt_keep_rules(const CheckpointConfig& rules) {
  const Metrics before = options_.settings;
  options_.checkpoints = adopt_rules(own_rules_, rules, options_.settings);
  if (options_.settings == before) return;
  manager_ = std::make_unique<CheckpointManager>(location(), *storage_, options_.checkpoints);
  manager_->find_lenders();
  if (!is_recorded_) return;
  record_.settings = options_.settings;
  storage_->write_record(record_);
}

Lenders Trial::lenders() const { return manager_->lenders(); }

void Trial::record_attempt() {
  // Before any write, since this may be what frees a full disk. After a point, no checkpoint has
  // been verified.
  if (start_->is_resume && !start_->is_point && best_to_keep(options_.checkpoints) != kKeepAll) {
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

void Trial::record_end() {
  try {
    storage_->write_record(record_);
  } catch (const IoError& error) {
    if (error.is_full_disk()) storage_->note_full_disk();
    throw;
  }
}

void Trial::record(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint,
                   std::optional<std::int64_t> step) {
  manager_->note_report(metrics, has_checkpoint);
  ensure_recorded();
  if (!step && attempt_.end_step == 0) is_without_steps_ = may_regain_steps_ = true;
  // Iterations stand in for steps meanwhile, and the axis must not run back.
  if (may_regain_steps_ && step >= iteration) is_without_steps_ = false;
  step = is_without_steps_ ? std::nullopt : std::max(step, attempt_.end_step);
  is_without_steps_ = !step;
  storage_->append(iteration, metrics, step);
  attempt_.end_step = step;
  last_report_ = metrics;
  attempt_.end_iteration = iteration;
}

void Trial::ensure_recorded() {
  if (!is_recorded_) with_heartbeat([this] { record_attempt(); });
}

void Trial::sync() { storage_->sync(); }

void Trial::commit(const Summary& summary, const std::function<void()>& publish) {
  storage_->commit(summary, publish);
  manager_->note_saved(summary.iteration, summary.is_provisional);
  manager_->add_lender(summary);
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
  Result result{.status = status, .error = is_error ? reason : "", .trial_dir = location()};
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
    run_step([this] { record_end(); });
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
