#pragma once

#include <baton/checkpoint_config.hpp>
#include <baton/metrics.hpp>
#include <baton/result.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "checkpoint_catalog.hpp"
#include "core/log.hpp"
#include "starting_point.hpp"
#include "trial/media_store.hpp"
#include "trial/run_record.hpp"
#include "trial/trial.hpp"

namespace baton::detail {

/// Every write that an attempt makes to its trial. Trial decides what to write, and this carries it
/// out. It follows Trial's rules for threads. A call that fails throws Error.
class TrialStorage {
 public:
  virtual ~TrialStorage() = default;

  /// The lease's file, or empty if there is no lease.
  [[nodiscard]] virtual Path owner_file() const = 0;
  [[nodiscard]] virtual bool is_asked_to_stop() const = 0;
  /// The level at which each save, deletion and export is logged.
  [[nodiscard]] virtual LogLevel action_log_level() const = 0;

  /// Repairs what a crash has left, and sets damaged files aside. It comes before any other write.
  virtual void begin(const StartingPoint& start) = 0;
  virtual void write_record(const RunRecord& record) = 0;
  /// Holds pictures until the next `append`.
  virtual MediaStore& media() = 0;
  /// Adds a report to the journal. The first call rolls the journal back to the starting point.
  virtual void append(std::int64_t iteration, const Metrics& metrics,
                      std::optional<std::int64_t> step) = 0;
  /// Makes the reports so far durable.
  virtual void sync() = 0;
  /// Writes the pictures that no report followed, and makes them and the journal durable.
  virtual void finish() = 0;
  /// As the last call, if the record had no room: leaves word of that, which needs none.
  virtual void note_full_disk() = 0;

  /// The checkpoints, as the calls below have left them.
  virtual CheckpointCatalog& checkpoints() = 0;
  /// These two are as Trial's.
  virtual void commit(const Summary& summary, const std::function<void()>& publish) = 0;
  virtual void abort_save(const std::function<void()>& discard) = 0;
  virtual void add_metrics(std::int64_t iteration, const Metrics& metrics) = 0;
  virtual void remove_checkpoint(std::int64_t iteration) = 0;
  /// Replaces the export. False if the checkpoint has no model; throws Damage if it is damaged.
  virtual bool write_export(const StoredCheckpoint& checkpoint) = 0;
  /// Makes the name of an earlier job's export durable.
  virtual void sync_export() = 0;

  /// Sets the result's checkpoints to those that are really on disk.
  virtual void describe(const CheckpointConfig& config, Result& result) = 0;
};

/// Creates the trial's folder and takes its lease, which it checks before it writes. Throws as
/// Lease does.
std::unique_ptr<TrialStorage> open_folder_storage(const TrialOptions& options);

/// For options with a mirror.
std::unique_ptr<TrialStorage> open_bucket_storage(const TrialOptions& options);

/// Where the checkpoints are, and what users call the trial: its address, or else its folder.
const Path& location_of(const TrialOptions& options);

/// Writes nothing and takes no lease. It lists the folder's checkpoints once, and from then on
/// tracks in memory what the folder would hold. The folder need not exist.
std::unique_ptr<TrialStorage> open_simulated_storage(const Path& trial_dir);

/// Turns an Error into a warning, since old files that stay lose nothing.
void warn_if_cleanup_fails(const std::function<void()>& cleanup);

}  // namespace baton::detail
