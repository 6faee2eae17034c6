#include "checkpoint_manager.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "core/json.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "trial/scores.hpp"
#include "trial/trial_view.hpp"

namespace baton::detail {
namespace {

/// Scans are spaced so that they list about this many names for each save.
constexpr std::int64_t kNamesPerSave = 32;
/// The files of more checkpoints than this get a twentieth of the time at most.
constexpr std::int64_t kAlwaysChecked = 64;

}  // namespace

CheckpointManager::CheckpointManager(const Path& trial_dir, TrialStorage& storage,
                                     CheckpointConfig config, Now now)
    : trial_dir_(trial_dir),
      storage_(storage),
      catalog_(storage.checkpoints()),
      config_(std::move(config)),
      now_(now),
      best_model_(trial_dir, storage),
      holds_(trial_dir),
      may_warn_(!config_.metric.empty()) {}

void CheckpointManager::note_report(const Metrics& metrics, bool has_checkpoint) {
  if (config_.metric.empty()) return;
  const bool has_metric = metrics.contains(config_.metric);
  if (has_checkpoint) require_number(metrics, config_.metric);
  constexpr std::size_t kMostKeys = 1000;
  const std::scoped_lock lock{mutex_};
  may_warn_ = may_warn_ && !has_metric;
  if (!may_warn_ || reported_keys_.size() >= kMostKeys) return;
  for (const auto& entry : metrics) reported_keys_.insert(entry.key);
}

void CheckpointManager::note_saved(std::int64_t iteration, bool is_provisional) {
  prunable_.insert(iteration);
  may_have_provisional_ = may_have_provisional_ || is_provisional;
  ++saves_since_scan_;
  just_saved_ = iteration;
  log(storage_.action_log_level(), "saved {}", checkpoint_name(iteration));
}

Lenders CheckpointManager::lenders() {
  const std::scoped_lock lock{mutex_};
  return lenders_among(config_, lenders_);
}

void CheckpointManager::find_lenders() {
  Iterations found;
  const Iterations all = catalog_.list();
  for (const std::int64_t iteration : all | std::views::reverse) {
    if (std::ssize(found) == kMostLenders && best_to_keep(config_) == kKeepAll) break;
    if (catalog_.load(iteration)) found.insert(iteration);
  }
  const std::scoped_lock lock{mutex_};
  lenders_ = catalog_.scored(found, config_.metric);
  keep_for_lenders(config_, lenders_);
}

void CheckpointManager::add_lender(const Summary& summary) {
  const std::scoped_lock lock{mutex_};
  lenders_.push_back(candidate_for(summary, config_.metric));
  keep_for_lenders(config_, lenders_);
}

void CheckpointManager::add_score(std::int64_t iteration, double score) {
  if (!catalog_.load(iteration)) return;  // Its save has failed.
  Metrics added = added_metrics(*catalog_.cached().at(iteration));
  added.set(config_.metric, score);
  storage_.add_metrics(iteration, added);
  note_metrics(iteration, added);
}

void CheckpointManager::take_scores() {
  if (config_.metric.empty()) return;
  std::optional<Iterations> present;
  for (const ScoreFile& score : list_scores(trial_dir_)) {
    if (taken_scores_.contains(score.name)) continue;
    if (!present) present = catalog_.list();
    if (present->contains(score.iteration) && catalog_.load(score.iteration) &&
        catalog_.cached().at(score.iteration)->summary().attempt == score.attempt) {
      note_metrics(score.iteration, metrics_in(trial_dir_, score));
    }
    taken_scores_.insert(score.name);
  }
}

void CheckpointManager::note_metrics(std::int64_t iteration, const Metrics& metrics) {
  catalog_.note_metrics(iteration, metrics);
  prunable_.insert(iteration);
  const std::scoped_lock lock{mutex_};
  const auto lender = std::ranges::find(lenders_, iteration, &Candidate::iteration);
  if (lender != lenders_.end()) *lender = catalog_.scored({iteration}, config_.metric).at(0);
}

bool CheckpointManager::is_scan_due() const {
  return needs_scan_ || std::ssize(catalog_.cached()) <=
                            kNamesPerSave * std::max<std::int64_t>(saves_since_scan_, 1);
}

std::vector<Candidate> CheckpointManager::scan() {
  prunable_ = catalog_.refresh();
  needs_scan_ = false;
  saves_since_scan_ = 0;
  return catalog_.scored(prunable_, config_.metric);
}

std::vector<Candidate> CheckpointManager::shortlist() {
  if (is_scan_due()) return scan();
  std::erase_if(prunable_, [this](std::int64_t iteration) { return !catalog_.load(iteration); });
  if (!config_.archive_every) return catalog_.scored(prunable_, config_.metric);

  // Add the last checkpoint of each one's window, or the archive rule would keep an earlier one.
  Iterations with_archived = prunable_;
  for (const std::int64_t iteration : prunable_) {
    const std::int64_t end = end_of_window(iteration, *config_.archive_every);
    with_archived.insert(std::prev(catalog_.cached().upper_bound(end))->first);
  }
  return catalog_.scored(with_archived, config_.metric);
}

bool CheckpointManager::all_exist(std::span<const Candidate> candidates) const {
  if (std::ssize(candidates) > kNamesPerSave) {
    return std::ranges::includes(catalog_.list(), candidates, {}, {}, &Candidate::iteration);
  }
  return std::ranges::all_of(candidates, [this](const Candidate& candidate) {
    return catalog_.exists(candidate.iteration);
  });
}

bool CheckpointManager::are_whole(const Iterations& kept, std::span<const Candidate> all) {
  const auto is_whole = [this](std::int64_t iteration) {
    return iteration == just_saved_ || catalog_.is_whole(iteration);
  };
  const auto began = now_();
  if (std::ssize(kept) > kAlwaysChecked && began <= next_full_check_) {
    const auto turn = std::next(kept.begin(), turns_++ % std::ssize(kept));
    const Iterations sample{*kept.begin(), *turn, std::max(best_of(all), *kept.begin())};
    if (std::ranges::all_of(sample, is_whole)) return true;
  }
  // Each is looked at, so that `load` leaves out all that are not.
  const auto whole = std::ranges::count_if(kept, [&](std::int64_t iteration) {
    return catalog_.load(iteration) && is_whole(iteration);
  });
  const auto ended = now_();
  next_full_check_ = ended + (20 * (ended - began));
  return whole == std::ssize(kept);
}

void CheckpointManager::warn_of_unknown_metric() {
  const std::scoped_lock lock{mutex_};
  const auto has_metric = [this](const auto& entry) {
    return entry.second->summary().metrics.contains(config_.metric);
  };
  if (!std::exchange(may_warn_, false) || std::ranges::any_of(catalog_.cached(), has_metric))
    return;
  log(LogLevel::warning,
      "checkpoints are ranked by {}, which no report has had so far, so all are kept and none is "
      "the best. The keys are: {}",
      quote(config_.metric), quote_list({reported_keys_.begin(), reported_keys_.end()}));
}

/// A save links so that none is needed, but the rules may have changed since.
void CheckpointManager::keep_a_fallback(Iterations& kept, std::span<const Candidate> all) {
  if (!catalog_.store().rest_on_one_file(kept)) return;
  for (const Candidate& candidate : all | std::views::reverse) {
    if (catalog_.store().rest_on_one_file({candidate.iteration, *kept.rbegin()}) ||
        !kept.insert(candidate.iteration).second) {
      continue;
    }
    needs_scan_ = true;
    return;
  }
}

Iterations CheckpointManager::remove(const Iterations& unwanted) {
  if (unwanted.empty()) return {};
  holds_.look(catalog_.trial_id());  // The choice may have taken a while.
  const Iterations held = holds_.held(catalog_.cached());
  std::vector<SavePoint> going;
  for (const std::int64_t iteration : unwanted) {
    const StoredCheckpoint& checkpoint = *catalog_.cached().at(iteration);
    if (!held.contains(iteration) && !is_pinned(checkpoint.folder()))
      going.push_back(save_point_of(checkpoint.summary()));
  }
  if (!storage_.owner_file().empty()) holds_.note_skipped(going);
  Iterations removed;
  for (const auto [attempt, iteration] : going) {
    if (holds_.has_followers()) {
      holds_.look(catalog_.trial_id());  // One may have taken it in hand since.
      if (holds_.held(catalog_.cached()).contains(iteration)) continue;
    }
    storage_.remove_checkpoint(iteration);
    prunable_.erase(iteration);
    removed.insert(iteration);
    log(storage_.action_log_level(), "pruned {}", checkpoint_name(iteration));
  }
  return removed;
}

Iterations CheckpointManager::prune(bool spares_unscored) {
  const bool keeps_all = best_to_keep(config_) == kKeepAll;
  if (keeps_all && !may_have_provisional_) return {};
  needs_scan_ = needs_scan_ || may_have_provisional_;
  const bool scans = is_scan_due();
  const std::int64_t surely_kept =
      std::max<std::int64_t>(best_to_keep(config_), config_.keep_last.value_or(1));
  if (!scans && std::ssize(prunable_) <= surely_kept) return {};

  holds_.look(catalog_.trial_id());
  take_scores();
  std::vector<Candidate> all = shortlist();
  Iterations kept = kept_by(keep_rules(config_), all);
  // One may go only if those that beat it are still there, with their files.
  for (bool is_scanned = scans; kept.size() < all.size(); is_scanned = true) {
    if ((is_scanned || all_exist(all)) && are_whole(kept, all)) break;
    all = scan();
    kept = kept_by(keep_rules(config_), all);
  }
  if (kept.size() < all.size()) keep_a_fallback(kept, all);
  if (std::ssize(all) > surely_kept && !holds_.has_followers()) warn_of_unknown_metric();
  may_have_provisional_ = std::ranges::any_of(all, [&](const Candidate& candidate) {
    return candidate.is_provisional && kept.contains(candidate.iteration);
  });
  Iterations unwanted;
  for (const Candidate& candidate : all) {
    if (!kept.contains(candidate.iteration) && (candidate.has_metric || !spares_unscored))
      unwanted.insert(candidate.iteration);
  }
  const Iterations removed = remove(unwanted);
  if (config_.archive_every) prunable_ = kept_by(contested_rules(config_), all);
  // Those that were spared are looked at again.
  std::ranges::set_difference(unwanted, removed, std::inserter(prunable_, prunable_.end()));
  may_have_provisional_ = may_have_provisional_ || (keeps_all && removed != unwanted);
  return removed;
}

std::int64_t CheckpointManager::best_of(std::span<const Candidate> all) const {
  const std::vector<std::int64_t> ranked = best_first(config_, all);
  return ranked.empty() ? -1 : ranked.front();
}

/// Whether the export beats every checkpoint, and its own was lost rather than rewound.
bool CheckpointManager::is_last_copy_of_best(const Summary& exported,
                                             std::vector<Candidate> all) const {
  const auto same = catalog_.cached().find(exported.iteration);
  if (same != catalog_.cached().end() && same->second->summary().attempt == exported.attempt)
    return false;
  if (catalog_.was_rewound(exported.iteration)) return false;
  // A resumed run can save the export's iteration again. Doubling all iterations makes room to rank
  // the export as just older than that checkpoint.
  for (Candidate& candidate : all) candidate.iteration *= 2;
  all.push_back(candidate_for(exported, config_.metric));
  all.back().iteration = (2 * exported.iteration) - 1;
  return best_of(all) == all.back().iteration;
}

void CheckpointManager::export_best() {
  take_scores();  // The result needs them too.
  if (!config_.export_best) return;
  const bool scans = is_scan_due();
  std::vector<Candidate> all = shortlist();
  if (!scans && !catalog_.exists(best_of(all))) all = scan();
  const std::int64_t best = best_of(all);
  if (best < 0) return;
  if (best_to_keep(config_) == kKeepAll) prunable_ = {best};
  const auto& exported = best_model_.source();
  if (exported && is_last_copy_of_best(*exported, all)) return;
  if (best_model_.update(*catalog_.cached().at(best))) {
    log(storage_.action_log_level(), "exported {} to {}", checkpoint_name(best), kBestModelFolder);
  }
}

}  // namespace baton::detail
