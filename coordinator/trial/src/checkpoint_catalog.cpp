#include "checkpoint_catalog.hpp"

#include <fmt/core.h>

#include <limits>
#include <utility>

#include "core/files.hpp"
#include "core/log.hpp"
#include "trial/trial_view.hpp"

namespace baton::detail {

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

void CheckpointCatalog::note_score(std::int64_t iteration, const std::string& metric,
                                   double score) {
  Summary summary = cache_.at(iteration)->summary();
  summary.metrics.set(metric, score);
  cache_[iteration] =
      std::make_shared<StoredCheckpoint>(cache_[iteration]->folder(), std::move(summary));
}

bool CheckpointCatalog::load(std::int64_t iteration) {
  if (cache_.contains(iteration)) return true;
  const Path folder = store_.folder() / checkpoint_name(iteration);
  try {
    auto checkpoint = std::make_shared<StoredCheckpoint>(folder);
    if (checkpoint->summary().iteration != iteration) return false;
    cache_[iteration] = std::move(checkpoint);
    return true;
  } catch (const Error& error) {
    log(LogLevel::debug, "not ranking {}: {}", folder.string(), error.what());
    return false;
  }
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
  const std::vector<Candidate> all = scored(refresh(), config.metric);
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
