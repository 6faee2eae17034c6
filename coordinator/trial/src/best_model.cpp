#include "trial/best_model.hpp"

#include <utility>

#include "checkpoint/format/model_export.hpp"
#include "checkpoint/storage/store.hpp"
#include "core/files.hpp"
#include "core/log.hpp"

namespace baton::detail {

std::shared_ptr<const StoredCheckpoint> find_best_model(const Path& trial_dir) {
  try {
    return std::make_shared<StoredCheckpoint>(trial_dir / kBestModelFolder);
  } catch (const Error&) {
    return nullptr;
  }
}

const std::optional<Summary>& BestModel::source() {
  if (has_looked_) return source_;
  const Path folder = trial_dir_ / kBestModelFolder;
  try {
    if (path_exists(folder / kStateFile)) {
      const StoredCheckpoint stored{folder};
      stored.verify();
      if (!is_simulated_) file_system().sync_directory(folder);
      source_ = stored.summary();
    }
  } catch (const Damage& damage) {
    log(LogLevel::warning, "{}. It is exported again.", damage.what());
  }
  has_looked_ = true;
  return source_;
}

bool BestModel::copy(const StoredCheckpoint& checkpoint) {
  const Summary& summary = checkpoint.summary();
  const auto& held = source();
  if (damaged_.contains(summary.iteration) ||
      (held && held->iteration == summary.iteration && held->attempt == summary.attempt &&
       held->trial_id == summary.trial_id)) {
    return false;
  }
  try {
    if (!is_simulated_ && !has_model(checkpoint)) {
      if (std::exchange(has_warned_of_no_model_, true)) return false;
      log(LogLevel::warning,
          "checkpoints.export_best is set, but {} has no State entry under \"model/\", so it is "
          "not exported. Give the model's entries names such as \"model/weights\".",
          checkpoint_name(summary.iteration));
      return false;
    }
    if (!is_simulated_) export_model(checkpoint, trial_dir_ / kBestModelFolder);
  } catch (const Damage& damage) {
    damaged_.insert(summary.iteration);
    log(LogLevel::warning, "{}, so it is not exported. An earlier export stays.", damage.what());
    return false;
  }
  source_ = summary;
  return true;
}

}  // namespace baton::detail
