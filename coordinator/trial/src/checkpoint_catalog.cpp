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

double score_in(const Metrics& metrics, const std::string& key) {
  const bool has_score = metrics.contains(key) && is_number(metrics.at(key));
  return has_score ? metrics.number(key) : std::numeric_limits<double>::quiet_NaN();
}

bool CheckpointCatalog::exists(std::int64_t iteration) const {
  return path_exists(store_.folder() / checkpoint_name(iteration));
}

bool CheckpointCatalog::was_rewound(std::int64_t iteration) const {
  return path_exists(store_.folder() /
                     fmt::format("{}_{}", kRewoundLabel, checkpoint_name(iteration)));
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
    all.push_back({iteration, score_in(cache_.at(iteration)->summary().metrics, metric)});
  }
  return all;
}

void CheckpointCatalog::describe(const CheckpointConfig& config, Result& result) {
  const std::vector<Candidate> all = scored(refresh(), config.metric);
  result.best_checkpoints.clear();
  for (const std::int64_t iteration : rank_candidates(all, config.order)) {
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
  result.best_checkpoint = result.best_checkpoints.front();
  result.latest_checkpoint = CheckpointAccess::wrap(cache_.at(all.back().iteration));
}

}  // namespace baton::detail
