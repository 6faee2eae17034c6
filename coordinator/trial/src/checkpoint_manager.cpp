#include "trial/checkpoint_manager.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

#include "core/files.hpp"
#include "core/json.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

/// The folder is read whole as often as costs each save this many names.
constexpr std::int64_t kNamesPerSave = 32;

bool is_number(const Metrics::Value& value) {
  return std::holds_alternative<double>(value) || std::holds_alternative<std::int64_t>(value);
}

}  // namespace

double score_in(const Metrics& metrics, const std::string& key) {
  const bool has_score = metrics.contains(key) && is_number(metrics.at(key));
  return has_score ? metrics.number(key) : std::numeric_limits<double>::quiet_NaN();
}

CheckpointManager::CheckpointManager(CheckpointStore store, CheckpointConfig config)
    : store_(std::move(store)),
      config_(std::move(config)),
      best_model_(store_.folder().parent_path(), config_.simulate),
      may_warn_(!config_.metric.empty()) {}

void CheckpointManager::note_report(std::int64_t iteration, const Metrics& metrics,
                                    bool has_checkpoint) {
  if (config_.simulate && has_checkpoint) {
    const std::scoped_lock lock{mutex_};
    simulated_reports_[iteration] = metrics;
  }
  if (config_.metric.empty()) return;
  const bool has_metric = metrics.contains(config_.metric);
  if (has_checkpoint && has_metric && !is_number(metrics.at(config_.metric))) {
    throw Refusal(fmt::format("checkpoints are ranked by {}, but its value {} is not a number",
                              quote(config_.metric), to_json_text(metrics.at(config_.metric))));
  }
  constexpr std::size_t kMostKeys = 1000;
  const std::scoped_lock lock{mutex_};
  may_warn_ = may_warn_ && !has_metric;
  if (!may_warn_ || reported_keys_.size() >= kMostKeys) return;
  for (const auto& entry : metrics) reported_keys_.insert(entry.key);
}

void CheckpointManager::log_action(const std::string& line) const {
  log_message(config_.simulate ? LogLevel::info : LogLevel::debug, line);
}

void CheckpointManager::note_saved(std::int64_t iteration) {
  if (config_.simulate) {
    if (!has_read_folder_) read_candidates();
    const std::scoped_lock lock{mutex_};
    known_[iteration] = std::make_shared<StoredCheckpoint>(
        store_.folder() / checkpoint_name(iteration),
        Summary{.iteration = iteration, .metrics = simulated_reports_.at(iteration)});
    simulated_reports_.erase(iteration);
  }
  prunable_.insert(iteration);
  ++saves_since_look_;
  log_action("saved " + checkpoint_name(iteration));
}

void CheckpointManager::simulate_setting_aside(const Path& checkpoint) {
  if (!has_read_folder_) read_candidates();
  if (const auto iteration = iteration_named(checkpoint.filename().string())) forget(*iteration);
}

void CheckpointManager::forget(std::int64_t iteration) {
  known_.erase(iteration);
  prunable_.erase(iteration);
}

bool CheckpointManager::learn(std::int64_t iteration) {
  if (known_.contains(iteration)) return true;
  const Path folder = store_.folder() / checkpoint_name(iteration);
  try {
    auto checkpoint = std::make_shared<StoredCheckpoint>(folder);
    if (checkpoint->summary().iteration != iteration) return false;
    known_[iteration] = std::move(checkpoint);
    return true;
  } catch (const Error& error) {
    log(LogLevel::debug, "not ranking {}: {}", folder.string(), error.what());
    return false;
  }
}

std::vector<Candidate> CheckpointManager::scored(const Iterations& iterations) const {
  std::vector<Candidate> all;
  all.reserve(iterations.size());
  for (const std::int64_t iteration : iterations) {
    all.push_back({iteration, score_in(known_.at(iteration)->summary().metrics, config_.metric)});
  }
  return all;
}

std::vector<Candidate> CheckpointManager::read_candidates() {
  prunable_ = store_.iterations();
  has_read_folder_ = true;
  saves_since_look_ = 0;
  std::erase_if(known_, [this](const auto& entry) { return !prunable_.contains(entry.first); });
  std::erase_if(prunable_, [this](std::int64_t iteration) { return !learn(iteration); });
  return scored(prunable_);
}

bool CheckpointManager::is_time_to_look() const {
  if (!has_read_folder_) return true;
  return !config_.simulate &&
         std::ssize(known_) <= kNamesPerSave * std::max<std::int64_t>(saves_since_look_, 1);
}

std::vector<Candidate> CheckpointManager::contenders() {
  if (is_time_to_look()) return read_candidates();
  std::erase_if(prunable_, [this](std::int64_t iteration) { return !learn(iteration); });
  if (!config_.archive_every) return scored(prunable_);

  // Without the last of its window beside it, each would seem to be that one.
  Iterations with_archived = prunable_;
  for (const std::int64_t iteration : prunable_) {
    const std::int64_t end = end_of_window(iteration, *config_.archive_every);
    with_archived.insert(std::prev(known_.upper_bound(end))->first);
  }
  return scored(with_archived);
}

bool CheckpointManager::are_present(std::span<const Candidate> candidates) const {
  if (config_.simulate) return true;
  if (std::ssize(candidates) > kNamesPerSave) {
    return std::ranges::includes(store_.iterations(), candidates, {}, {}, &Candidate::iteration);
  }
  return std::ranges::all_of(candidates, [this](const Candidate& candidate) {
    return path_exists(known_.at(candidate.iteration)->folder());
  });
}

void CheckpointManager::warn_of_unknown_metric() {
  const std::scoped_lock lock{mutex_};
  const auto has_metric = [this](const auto& entry) {
    return entry.second->summary().metrics.contains(config_.metric);
  };
  if (!std::exchange(may_warn_, false) || std::ranges::any_of(known_, has_metric)) return;
  log(LogLevel::warning,
      "checkpoints are ranked by {}, which no report has had so far, so the latest "
      "are kept. The keys are: {}",
      quote(config_.metric), quote_list({reported_keys_.begin(), reported_keys_.end()}));
}

void CheckpointManager::prune() {
  if (best_to_keep(config_) == kKeepAll) return;
  const bool looks = is_time_to_look();
  const std::int64_t room =
      std::max<std::int64_t>(best_to_keep(config_), config_.keep_last.value_or(1));
  if (!looks && std::ssize(prunable_) <= room) return;

  std::vector<Candidate> all = contenders();
  Iterations kept = kept_by(keep_rules(config_), all);
  // What loses among some checkpoints loses among all, but only while those that beat it exist.
  if (!looks && kept.size() < all.size() && !are_present(all)) {
    all = read_candidates();
    kept = kept_by(keep_rules(config_), all);
  }
  if (kept.size() < all.size()) warn_of_unknown_metric();
  for (const Candidate& candidate : all) {
    if (kept.contains(candidate.iteration)) continue;
    if (!config_.simulate) store_.prune(known_.at(candidate.iteration)->folder());
    forget(candidate.iteration);
    log_action("pruned " + checkpoint_name(candidate.iteration));
  }
  if (config_.archive_every) prunable_ = kept_by(contested_rules(config_), all);
}

/// Whether the export is the last copy of the best model: its checkpoint was lost, not rolled back.
bool CheckpointManager::outranks_all(const Summary& exported, std::vector<Candidate> all) const {
  const auto same = known_.find(exported.iteration);
  if (same != known_.end() && same->second->summary().attempt == exported.attempt) return false;
  if (path_exists(store_.folder() / ("rewound_" + checkpoint_name(exported.iteration))))
    return false;
  // A resumed run can reuse the iteration. Doubling them puts the export just before that one.
  for (Candidate& candidate : all) candidate.iteration *= 2;
  all.push_back({(2 * exported.iteration) - 1, score_in(exported.metrics, config_.metric)});
  return rank_candidates(all, config_.order).front() == all.back().iteration;
}

void CheckpointManager::export_best() {
  if (!config_.export_best) return;
  const bool looks = is_time_to_look();
  std::vector<Candidate> all = contenders();
  if (!looks && !all.empty() &&
      !are_present(scored({rank_candidates(all, config_.order).front()}))) {
    all = read_candidates();
  }
  if (all.empty()) return;
  const std::int64_t best = rank_candidates(all, config_.order).front();
  if (best_to_keep(config_) == kKeepAll) prunable_ = {best};
  if (const auto& held = best_model_.source(); held && outranks_all(*held, all)) return;
  if (best_model_.copy(*known_.at(best))) {
    log_action(fmt::format("exported {} to {}", checkpoint_name(best), kBestModelFolder));
  }
}

void CheckpointManager::look_again() {
  if (!config_.simulate) has_read_folder_ = false;
}

void CheckpointManager::describe(Result& result) {
  if (config_.simulate) known_.clear();
  const std::vector<Candidate> all = read_candidates();
  result.best_checkpoints.clear();
  for (const std::int64_t iteration : rank_candidates(all, config_.order)) {
    if (config_.keep && std::ssize(result.best_checkpoints) >= *config_.keep) break;
    result.best_checkpoints.push_back(CheckpointAccess::wrap(known_.at(iteration)));
  }
  if (auto model = find_best_model(store_.folder().parent_path())) {
    result.best_model = CheckpointAccess::wrap(std::move(model));
  }
  if (const auto good = earliest_good(config_, all)) {
    result.earliest_good_checkpoint = CheckpointAccess::wrap(known_.at(*good));
  }
  if (all.empty()) return;
  result.best_checkpoint = result.best_checkpoints.front();
  result.latest_checkpoint = CheckpointAccess::wrap(known_.at(all.back().iteration));
}

}  // namespace baton::detail
