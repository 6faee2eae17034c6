#include "trial/trial.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <ranges>
#include <utility>

#include "checkpoint/format/layout.hpp"
#include "checkpoint/format/model_export.hpp"
#include "core/files.hpp"
#include "core/heartbeat.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/scheduler.hpp"
#include "params.hpp"
#include "trial/journal_reader.hpp"

namespace baton::detail {
namespace {

Path created(const Path& folder) {
  make_directories(folder);
  return folder;
}

void warn_on_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    log(LogLevel::warning, "{}. Old files stay for now.", error.what());
  }
}

}  // namespace

Path log_file_for(const Path& trial_dir, int rank) {
  return trial_dir / "logs" / (rank_label(rank) + ".log");
}

Trial::Trial(TrialOptions options)
    : options_(std::move(options)),
      folder_(options_.folder),
      lease_(is_simulated() ? nullptr
                            : std::make_unique<Lease>(created(folder_), options_.on_stop_request)),
      store_(folder_),
      manager_(store_, options_.checkpoints),
      media_(folder_),
      record_(read_run_record(folder_).value_or(RunRecord{})),
      has_own_checkpoints_(!store_.list().empty()) {}

std::vector<Path> Trial::candidates() const {
  std::vector<Path> paths;
  const auto own = store_.list();
  for (const auto& [iteration, path] : own | std::views::reverse) paths.push_back(path);
  if (!paths.empty()) return paths;

  if (const auto damaged = store_.list_damaged(); !damaged.empty()) {
    throw Refusal(
        fmt::format("cannot resume {}: it has only damaged checkpoints, such as {}. To "
                    "start over, move them out of its checkpoints folder.",
                    folder_.string(), damaged.back()));
  }
  if (const Path& other = options_.resume_from; !other.empty()) {
    try {
      paths.push_back(Checkpoint::open(other).path());
    } catch (const Refusal& refusal) {
      throw Refusal(fmt::format("resume_from: {}", refusal.what()));
    }
  }
  return paths;
}

void Trial::choose(const std::optional<Summary>& start, const std::vector<std::string>& damage) {
  constexpr std::size_t kMostNamed = 3;
  if (!start && !damage.empty()) {
    throw Refusal(fmt::format(
        "cannot resume {}: no checkpoint is good. {}{}. Nothing was changed. Put back a good copy, "
        "or "
        "start another trial.",
        folder_.string(),
        fmt::join(std::span{damage}.first(std::min(damage.size(), kMostNamed)), "; "),
        damage.size() > kMostNamed ? fmt::format("; and {} more", damage.size() - kMostNamed)
                                   : ""));
  }
  if (start && start->is_export) {
    throw Refusal(fmt::format(
        "cannot resume from {}: it is an export of the model alone, and lacks the rest of the "
        "state. Resume from a checkpoint, or load it with Checkpoint::open(path).restore(state).",
        candidates().at(damage.size()).string()));
  }
  if (start && has_own_checkpoints_) check_params(*start);
  const std::vector<Path> tried = damage.empty() ? std::vector<Path>{} : candidates();
  for (std::size_t i = 0; i < damage.size(); ++i) damaged_.emplace_back(tried.at(i), damage[i]);
  attempt_.start_iteration = attempt_.end_iteration = start ? start->iteration : 0;
  identify(has_own_checkpoints_ ? start : std::nullopt);
}

void Trial::check_params(const Summary& start) const {
  const auto changes = changed_params(start.params, options_.params, options_.may_change);
  if (changes.empty()) return;
  throw Refusal(
      fmt::format("cannot resume {}: its params have changed since {}: {}. Restore them, "
                  "list their keys in may_change, or start another trial.",
                  folder_.string(), checkpoint_name(start.iteration), fmt::join(changes, "; ")));
}

void Trial::identify(const std::optional<Summary>& start) {
  // The checkpoint and the journal stand in for a run.json that is damaged or out of date.
  if (record_.id.empty()) record_.id = start ? start->trial_id : random_token();
  const auto line = last_journal_line(folder_);
  attempt_.number = 1 + std::max({record_.attempts.empty() ? 0 : record_.attempts.back().number,
                                  start ? start->attempt : 0, line ? line->attempt : 0});
}

void Trial::check_lease() {
  if (lease_) lease_->check();
}

void Trial::begin_simulation() {
  log(LogLevel::warning,
      "checkpoints.simulate is set: this run goes on from iteration {} and logs what it would "
      "save and delete, but changes nothing in {}. What it trains is not saved.",
      attempt_.start_iteration, folder_.string());
  for (const auto& [path, damage] : damaged_) {
    log(LogLevel::warning, "{}. A real run would set the checkpoint aside.", damage);
    manager_.simulate_setting_aside(path);
  }
  export_best();
}

void Trial::begin(int world_size, std::vector<std::string> hosts) {
  if (is_simulated()) {
    begin_simulation();
    return;
  }
  attempt_.started = unix_time();
  attempt_.world_size = world_size;
  attempt_.hosts = std::move(hosts);
  attempt_.job = scheduler_job_id().value_or("");

  // What a crash has left goes first, since it may be what fills the disk.
  check_lease();
  clear_leftovers();
  make_directories(folder_ / "logs");
  make_directories(store_.folder());
  // The job that named the checkpoint may have died before it made that name durable.
  file_system().sync_directory(store_.folder());

  const bool is_untouched = record_.is_finished() && damaged_.empty();
  if (!is_untouched) set_log_file(log_file_for(folder_, 0));
  for (const auto& [path, damage] : damaged_) {
    const Path aside = store_.set_aside(path, "damaged");
    log(LogLevel::warning, "{}. The checkpoint is set aside as {}.", damage,
        aside.filename().string());
  }
  journal_.emplace(folder_);
  // An earlier start with this number may have left some, without ever being recorded.
  clear_abort_reason(folder_, attempt_.number);

  if (has_own_checkpoints_) {
    log(LogLevel::info, "resuming {} from {}", folder_.string(),
        checkpoint_name(attempt_.start_iteration));
  } else if (attempt_.start_iteration > 0) {
    log(LogLevel::info, "starting {} from {}", folder_.string(), options_.resume_from.string());
  } else if (attempt_.number > 1) {
    log(LogLevel::warning, "{} has no checkpoint, so it starts over", folder_.string());
  }
  if (!is_untouched) record_attempt();
  export_best();  // The last job may have died before it could.
}

void Trial::record_attempt() {
  set_log_file(log_file_for(folder_, 0));
  const Path path = folder_ / kRunFile;
  if (record_.attempts.empty() && path_exists(path)) {
    const Path aside = unused_name(folder_ / "logs" / "damaged_run.json");
    const std::string problem = run_record_problem(folder_);
    file_system().rename(path, aside);
    log(LogLevel::warning, "{} was damaged ({}) and has been rebuilt; the old one is {}", kRunFile,
        problem, aside.string());
  }
  if (!record_.attempts.empty() && record_.attempts.back().status == Status::running) {
    complete_dead_attempt(folder_, record_.attempts.back());
  }
  record_.experiment = options_.experiment;
  record_.trial = options_.trial;
  record_.settings = options_.settings;
  record_.params = options_.params;
  record_.attempts.push_back(attempt_);
  is_recorded_ = true;
  replace_file(path, encode_run_record(record_));
}

void Trial::record(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint) {
  manager_.note_report(iteration, metrics, has_checkpoint);
  if (is_simulated()) {
    last_report_ = metrics;
    return;
  }
  const bool has_pictures = media_.has_waiting();
  const auto write = [&] {
    lease_->check_cheaply();
    if (!last_report_) {
      if (!is_recorded_) record_attempt();
      journal_.value().roll_back(has_own_checkpoints_ ? attempt_.start_iteration : 0);
    }
    std::vector<TrackedImage> images;
    if (has_pictures) {
      images = media_.write(attempt_.number, iteration);
      lease_->check_cheaply();  // That may have taken long.
    }
    const auto start = std::chrono::steady_clock::now();
    journal_.value().append(iteration, attempt_.number, metrics, images);
    journal_is_slow_ = journal_is_slow_ ||
                       std::chrono::steady_clock::now() - start > std::chrono::milliseconds{500};
  };
  // Waiting patiently costs more than a report, so it is kept for storage that has been slow.
  if (!last_report_ || journal_is_slow_ || has_pictures) {
    with_heartbeat(write);
  } else {
    write();
  }
  last_report_ = metrics;
  attempt_.end_iteration = iteration;
}

void Trial::clear_leftovers() {
  abort_save([] {});
}

void Trial::commit(std::int64_t iteration, const std::function<void()>& publish) {
  if (!is_simulated()) {
    media_.sync();
    journal_.value().sync();
    check_lease();
  }
  publish();
  manager_.note_saved(iteration);
}

void Trial::prune() {
  warn_on_failure([this] {
    check_lease();
    manager_.prune();
  });
  // Otherwise the program may be inside HDF5 now, and the export waits for the end.
  if (hdf5_is_thread_safe()) export_best();
}

void Trial::export_best() {
  if (!options_.checkpoints.export_best) return;
  try {
    check_lease();
    manager_.export_best();
  } catch (const Error& error) {
    log(LogLevel::warning,
        "cannot export the best model: {}. An earlier export stays, and the next save or start "
        "tries again.",
        error.what());
  }
}

void Trial::abort_save(const std::function<void()>& discard) {
  if (is_simulated()) return;
  try {
    check_lease();
  } catch (const Error&) {
    return;  // They are the next owner's to clear, and the run's own error says why.
  }
  warn_on_failure(discard);
  warn_on_failure([this] {
    store_.clear_leftovers();
    clear_unfinished_export(folder_ / kBestModelFolder);
  });
}

void Trial::record_end(Status status, const std::string& reason) {
  attempt_.status = status;
  attempt_.reason = reason;
  attempt_.ended = unix_time();
  record_.attempts.back() = attempt_;
  check_lease();
  replace_file(folder_ / kRunFile, encode_run_record(record_));
}

Result Trial::end(Status status, const std::string& reason) {
  const bool is_error = status == Status::failed || status == Status::refused;
  Result result{.status = status, .error = is_error ? reason : "", .trial_dir = folder_};
  const auto attempt_to = [&](const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (result.status == Status::failed || result.status == Status::refused) return;
      result.status = Status::failed;
      result.error = error.what();
      log_message(LogLevel::error, result.error);
    }
  };
  manager_.look_again();
  if (last_report_) export_best();
  // As below, where a trial that was finished already is not recorded.
  if (is_simulated() && !is_error && !last_report_ && !record_.is_finished()) prune();
  if (is_recorded_) {
    if (is_error) clear_leftovers();          // A save that was refused part-way.
    if (!is_error && !last_report_) prune();  // The last job may have died before it could.
    attempt_to([this] {
      check_lease();
      media_.finish(attempt_.number);
      journal_.value().sync();
    });
    attempt_to([&] { record_end(result.status, result.error.empty() ? reason : result.error); });
  }
  attempt_to([&] {
    manager_.describe(result);
    result.metrics =
        last_report_ ? *last_report_ : last_journal_line(folder_).value_or(JournalLine{}).metrics;
  });
  return result;
}

}  // namespace baton::detail
