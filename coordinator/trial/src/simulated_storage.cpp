// The TrialStorage for `checkpoints.simulate`.

#include <utility>

#include "trial_storage.hpp"

namespace baton::detail {
namespace {

/// The checkpoints that were on disk at the start, with the simulated saves and deletions.
class SimulatedCatalog final : public CheckpointCatalog {
 public:
  using CheckpointCatalog::CheckpointCatalog;

  [[nodiscard]] Iterations list() const override { return present_; }
  [[nodiscard]] bool exists(std::int64_t iteration) const override {
    return present_.contains(iteration);
  }

  bool is_whole(std::int64_t iteration) override {
    return simulated_.contains(iteration) || CheckpointCatalog::is_whole(iteration);
  }

  void add(const Summary& summary) {
    present_.insert(summary.iteration);
    simulated_.insert(summary.iteration);
    cache_[summary.iteration] = std::make_shared<StoredCheckpoint>(
        store_.folder() / checkpoint_name(summary.iteration), summary);
  }

  void forget(std::int64_t iteration) override {
    present_.erase(iteration);
    cache_.erase(iteration);
  }

 private:
  Iterations present_ = store_.iterations();
  Iterations simulated_;
};

class SimulatedStorage final : public TrialStorage {
 public:
  explicit SimulatedStorage(Path trial_dir) : folder_(std::move(trial_dir)) {}

  [[nodiscard]] Path owner_file() const override { return {}; }
  [[nodiscard]] bool is_asked_to_stop() const override { return false; }
  [[nodiscard]] LogLevel action_log_level() const override { return log_level_; }
  MediaStore& media() override { return media_; }
  CheckpointCatalog& checkpoints() override { return catalog_; }

  void begin(const StartingPoint& start) override {
    log_level_ = LogLevel::info;
    log(LogLevel::warning,
        "checkpoints.simulate is set: this run goes on from iteration {} and logs what it would "
        "save and delete, but changes nothing in {}. What it trains is not saved.",
        start.iteration, folder_.string());
    for (const auto& [path, problem] : start.damaged) {
      log(LogLevel::warning, "{}. A real run would set the checkpoint aside.", problem);
      if (const auto iteration = iteration_named(path.filename().string())) {
        catalog_.forget(*iteration);
      }
    }
  }

  void commit(const Summary& summary, const std::function<void()>& publish) override {
    publish();
    catalog_.add(summary);
  }

  void remove_checkpoint(std::int64_t iteration) override { catalog_.forget(iteration); }
  /// A simulated checkpoint has no entries to look at, so each is taken to have a model.
  bool write_export(const StoredCheckpoint& /*checkpoint*/) override { return true; }

  void write_record(const RunRecord& /*record*/) override {}
  void add_metrics(std::int64_t /*iteration*/, const Metrics& /*metrics*/) override {}
  void append(std::int64_t /*iteration*/, const Metrics& /*metrics*/,
              std::optional<std::int64_t> /*step*/) override {}
  void sync() override {}
  void finish() override {}
  void note_full_disk() override {}
  void abort_save(const std::function<void()>& /*discard*/) override {}
  void sync_export() override {}

  void describe(const CheckpointConfig& config, Result& result) override {
    CheckpointCatalog{folder_, catalog_.trial_id()}.describe(config, result);
  }

 private:
  Path folder_;
  LogLevel log_level_ = LogLevel::debug;  ///< Outside a run, the caller says what would happen.
  SimulatedCatalog catalog_{folder_};
  MediaStore media_{folder_};  ///< Never told to write.
};

}  // namespace

std::unique_ptr<TrialStorage> open_simulated_storage(const Path& trial_dir) {
  return std::make_unique<SimulatedStorage>(trial_dir);
}

}  // namespace baton::detail
