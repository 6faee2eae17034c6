#include "checkpoint_catalog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <set>
#include <utility>

#include "checkpoint/storage/bucket.hpp"
#include "checkpoint/storage/folder.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "trial/trial_view.hpp"

namespace baton::detail {
namespace {

/// Each tracker reads the checkpoints too.
void warn_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> given;
  const std::scoped_lock lock{mutex};
  if (given.insert(message).second) log_message(LogLevel::warning, message);
}

}  // namespace

bool is_number(const Metrics::Value& value) {
  return std::holds_alternative<double>(value) || std::holds_alternative<std::int64_t>(value);
}

bool CheckpointCatalog::exists(std::int64_t iteration) const {
  return path_exists(store_.folder() / checkpoint_name(iteration));
}

bool CheckpointCatalog::was_rewound(std::int64_t iteration) const {
  return path_exists(store_.folder() /
                     fmt::format("{}_{}", kRewoundLabel, checkpoint_name(iteration)));
}

void CheckpointCatalog::note_metrics(std::int64_t iteration, const Metrics& metrics) {
  Summary summary = cache_.at(iteration)->summary();
  for (const auto& [key, value] : metrics) summary.metrics.set(key, value);
  cache_[iteration] =
      std::make_shared<StoredCheckpoint>(cache_[iteration]->folder(), std::move(summary));
}

bool CheckpointCatalog::load(std::int64_t iteration) {
  if (cache_.contains(iteration)) return true;
  const Path folder = store_.folder() / checkpoint_name(iteration);
  try {
    auto checkpoint = std::make_shared<StoredCheckpoint>(folder);
    if (checkpoint->summary().iteration != iteration) return false;
    if (const auto problem = foreign_problem(*checkpoint, trial_id_)) {
      foreign_.insert(iteration);
      warn_once(*problem);
      return false;
    }
    foreign_.erase(iteration);
    cache_[iteration] = std::move(checkpoint);
    return !incomplete_.contains(iteration) || is_whole(iteration);
  } catch (const Error& error) {
    if (is_out_of_reach(folder, error)) throw;
    log(LogLevel::debug, "not ranking {}: {}", folder.string(), error.what());
    return false;
  }
}

bool CheckpointCatalog::is_whole(std::int64_t iteration) {
  const StoredCheckpoint& checkpoint = *cache_.at(iteration);
  const Path& folder = checkpoint.folder();
  std::string problem;
  try {
    file_system().refresh(folder / kStateFile);
    const std::vector<FileRecord> files = Head{checkpoint.source()}.index_of_files().files;
    // Listed too, since a cache would go on showing files that another host has removed.
    const auto names =
        files.size() > 1 ? file_system().list(folder) : std::vector{files.at(0).name};
    for (const FileRecord& file : files) {
      if (!std::ranges::binary_search(names, Path{file.name}.begin()->string()) ||
          !has_file(folder, file))
        throw Damage(folder / file.name, "is missing or cut short");
    }
    return true;
  } catch (const Error& error) {
    if (is_out_of_reach(folder, error)) throw;
    problem = error.what();
  }
  cache_.erase(iteration);
  file_system().refresh(store_.folder() / checkpoint_name(iteration));
  incomplete_.insert(iteration);
  if (exists(iteration)) warn_once(problem + ", so that checkpoint does not count");
  return false;
}

Iterations CheckpointCatalog::refresh() {
  Iterations present = list();
  std::erase_if(cache_, [&](const auto& entry) { return !present.contains(entry.first); });
  std::erase_if(present, [this](std::int64_t iteration) { return !load(iteration); });
  return present;
}

std::vector<Candidate> CheckpointCatalog::scored(const Iterations& iterations,
                                                 const std::string& metric) const {
  std::vector<Candidate> all;
  all.reserve(iterations.size());
  for (const std::int64_t iteration : iterations) {
    all.push_back(candidate_for(cache_.at(iteration)->summary(), metric));
  }
  return all;
}

void CheckpointCatalog::describe(const CheckpointConfig& config, Result& result) {
  Iterations whole = refresh();
  std::erase_if(whole, [this](std::int64_t iteration) { return !is_whole(iteration); });
  const std::vector<Candidate> all = scored(whole, config.metric);
  result.best_checkpoints.clear();
  for (const std::int64_t iteration : best_first(config, all)) {
    if (config.keep && std::ssize(result.best_checkpoints) >= *config.keep) break;
    result.best_checkpoints.push_back(CheckpointAccess::wrap(cache_.at(iteration)));
  }
  if (auto model = find_best_model(store_.folder().parent_path())) {
    result.best_model = CheckpointAccess::wrap(std::move(model));
  }
  if (const auto good = earliest_good(config, all)) {
    result.earliest_good_checkpoint = CheckpointAccess::wrap(cache_.at(*good));
  }
  if (all.empty()) return;
  if (!result.best_checkpoints.empty()) result.best_checkpoint = result.best_checkpoints.front();
  result.latest_checkpoint = CheckpointAccess::wrap(cache_.at(all.back().iteration));
}

}  // namespace baton::detail
