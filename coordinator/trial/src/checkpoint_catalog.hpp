#pragma once

#include <baton/checkpoint_config.hpp>
#include <baton/result.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/retention.hpp"
#include "checkpoint/storage/store.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"

namespace baton::detail {

bool is_number(const Metrics::Value& value);

/// The checkpoints in a trial's folder, with a cache of their descriptions. It only reads, and is
/// for one thread at a time.
class CheckpointCatalog {
 public:
  using Cache = std::map<std::int64_t, std::shared_ptr<const StoredCheckpoint>>;

  explicit CheckpointCatalog(const Path& trial_dir, std::string trial_id = {})
      : store_(trial_dir), trial_id_(std::move(trial_id)) {}
  virtual ~CheckpointCatalog() = default;

  /// Once it is known, other trials' checkpoints do not count.
  void set_trial_id(std::string id) {
    if (id != trial_id_) cache_.clear();
    trial_id_ = std::move(id);
  }
  [[nodiscard]] const std::string& trial_id() const { return trial_id_; }

  /// These two ask the folder, and not the cache.
  [[nodiscard]] virtual Iterations list() const { return store_.iterations(); }
  [[nodiscard]] virtual bool exists(std::int64_t iteration) const;
  [[nodiscard]] bool was_rewound(std::int64_t iteration) const;

  [[nodiscard]] const CheckpointStore& store() const { return store_; }
  [[nodiscard]] const Cache& cached() const { return cache_; }
  /// Reads a description unless it is cached. False if it is unreadable, or is another iteration's
  /// or another trial's.
  bool load(std::int64_t iteration);
  /// Whether `load` has found it to be another trial's.
  [[nodiscard]] bool is_foreign(std::int64_t iteration) const {
    return foreign_.contains(iteration);
  }
  /// Whether a cached checkpoint still has all its files. If not, it leaves the cache.
  virtual bool is_whole(std::int64_t iteration);
  /// Adds them to a cached description.
  void note_metrics(std::int64_t iteration, const Metrics& metrics);
  /// Makes the cache match `list`, and returns those that could be loaded.
  Iterations refresh();
  virtual void forget(std::int64_t iteration) { cache_.erase(iteration); }

  /// The scores of checkpoints that are cached.
  [[nodiscard]] std::vector<Candidate> scored(const Iterations& iterations,
                                              const std::string& metric) const;
  /// Refreshes, and sets the result's checkpoints and its best model.
  void describe(const CheckpointConfig& config, Result& result);

 protected:
  CheckpointStore store_;
  Cache cache_;

 private:
  std::string trial_id_;
  Iterations foreign_;
  Iterations incomplete_;  ///< That have been found so, which `load` tests again.
};

}  // namespace baton::detail
