#include "trial/idle_trial.hpp"

#include <fmt/core.h>

#include "checkpoint_manager.hpp"
#include "core/address.hpp"
#include "core/files.hpp"
#include "trial/mirror.hpp"
#include "trial/trial_view.hpp"

namespace baton::detail {

IdleTrial::IdleTrial(const Path& trial, bool is_dry) : trial_(trial), is_dry_(is_dry) {
  if (is_dry) {
    storage_ = open_simulated_storage(trial);
  } else if (is_address(trial)) {
    mirror_ = std::make_unique<Mirror>(trial);
    storage_ = open_bucket_storage({.folder = mirror_->folder(), .mirror = mirror_.get()});
  } else {
    storage_ = open_folder_storage({.folder = trial});
  }
  storage_->checkpoints().set_trial_id(read_run_record(trial).value_or(RunRecord{}).id);
}

IdleTrial::~IdleTrial() {
  storage_.reset();
  if (mirror_) warn_if_cleanup_fails([this] { mirror_->close(); });
}

void IdleTrial::verify(const CheckpointConfig& rules) {
  CheckpointCatalog& catalog = storage_->checkpoints();
  Iterations needed = catalog.list();
  const Iterations readable = catalog.refresh();
  std::erase_if(needed, [&](std::int64_t iteration) { return catalog.is_foreign(iteration); });
  if (needed.empty())
    throw Refusal(fmt::format("cannot prune {}: it has no good checkpoint. Nothing was changed.",
                              trial_.string()));
  needed = {*needed.rbegin()};
  if (const auto ranked = best_first(rules, catalog.scored(readable, rules.metric));
      !ranked.empty())
    needed.insert(ranked.front());
  try {
    for (const std::int64_t iteration : needed)
      StoredCheckpoint{catalog.store().folder() / checkpoint_name(iteration)}.verify();
  } catch (const Refusal& damage) {
    throw Refusal(fmt::format(
        "cannot prune {}: {}. The others may be all that is left, so nothing was changed.",
        trial_.string(), damage.what()));
  }
}

std::vector<Path> IdleTrial::prune(const CheckpointConfig& rules, bool spares_unscored) {
  CheckpointManager manager{trial_, *storage_, rules};
  if (!is_dry_) manager.export_best();
  manager.skip_metric_warning();
  manager.request_scan();
  std::vector<Path> removed;
  for (const std::int64_t iteration : manager.prune(spares_unscored))
    removed.push_back(storage_->checkpoints().store().folder() / checkpoint_name(iteration));
  return removed;
}

void IdleTrial::remove(const Path& folder) {
  if (is_dry_) return;
  if (!mirror_) {
    remove_tree(folder);
    return;
  }
  bucket::Change change{.removals = bucket::list_all(folder)};
  for (bucket::Object& object : change.removals)
    object.name = folder.lexically_relative(trial_) / object.name;
  mirror_->publish(std::move(change));
}

void prune_after_follower(const Path& trial) {
  warn_if_cleanup_fails([&] {
    const TrialView view = view_trial(trial);
    const CheckpointConfig rules = view.record.ranking();
    if (view.owner || !view.record.is_finished()) return;
    if (!rules.export_best && IdleTrial{view.folder, true}.prune(rules, true).empty()) return;
    IdleTrial idle{view.folder, false};
    idle.verify(rules);
    idle.prune(rules, true);
  });
}

}  // namespace baton::detail
