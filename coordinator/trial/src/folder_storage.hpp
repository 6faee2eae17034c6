#pragma once

#include <optional>

#include "trial/journal.hpp"
#include "trial/lease.hpp"
#include "trial_storage.hpp"

namespace baton::detail {

/// The TrialStorage that writes a trial's folder. It makes all of an attempt's checks of its lease.
class FolderStorage : public TrialStorage {
 public:
  explicit FolderStorage(const TrialOptions& options);

  [[nodiscard]] Path owner_file() const override { return lease_.file(); }
  [[nodiscard]] bool is_asked_to_stop() const override { return lease_.is_asked_to_stop(); }
  [[nodiscard]] LogLevel action_log_level() const override { return LogLevel::debug; }
  MediaStore& media() override { return media_; }
  CheckpointCatalog& checkpoints() override { return catalog_; }

  void begin(const StartingPoint& start) override;
  void write_record(const RunRecord& record) override;
  void append(std::int64_t iteration, const Metrics& metrics,
              std::optional<std::int64_t> step) override;
  void sync() override;
  void finish() override;
  void note_full_disk() override;
  void commit(const Summary& summary, const std::function<void()>& publish) override;
  void abort_save(const std::function<void()>& discard) override;
  void add_metrics(std::int64_t iteration, const Metrics& metrics) override;
  void remove_checkpoint(std::int64_t iteration) override;
  bool write_export(const StoredCheckpoint& checkpoint) override;
  void sync_export() override;
  void describe(const CheckpointConfig& config, Result& result) override {
    catalog_.describe(config, result);
  }

 protected:
  [[nodiscard]] Path checkpoint_path(std::int64_t iteration) const {
    return catalog_.store().folder() / checkpoint_name(iteration);
  }
  /// Checks the lease, and sets aside whatever has the name of a checkpoint that is about to come.
  /// Returns whether anything had.
  bool vacate(std::int64_t iteration);

 private:
  virtual Path set_aside(const Path& checkpoint, std::string_view label) {
    return store_.set_aside(checkpoint, label);
  }
  void clear_leftovers() const;
  void log_start() const;
  void set_damaged_record_aside() const;

  Path folder_;
  Path location_;
  Path resume_from_;
  Lease lease_;  ///< Before the writers, so that it is released after they have stopped.
  CheckpointStore store_{folder_};
  CheckpointCatalog catalog_{location_};
  MediaStore media_{folder_};
  std::optional<Journal> journal_;
  StartingPoint start_;
  bool has_appended_ = false;
  bool journal_is_slow_ = false;
};

}  // namespace baton::detail
