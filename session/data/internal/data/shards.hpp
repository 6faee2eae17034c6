#pragma once

#include <baton/dataset.hpp>
#include <baton/dataset_shard.hpp>
#include <baton/metrics.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/process.hpp"
#include "data/skips.hpp"

namespace baton::detail {

class ReplicaLog;

/// The name among the positions of a loop that keeps its own.
inline constexpr const char* kLoopPosition = "baton/loop";

/// What the job has found out about a dataset, for its streams to check.
struct DataChecks {
  Metrics fingerprint{};          ///< Empty if the ranks' differ.
  std::string rank_difference{};  ///< Then: "ranks 0 and 1 have other samples in column ...".
  std::string refusal_without_batches{};  ///< For a loop over a training stream with nothing left.
};

/// Sums over the datasets. `batches` and `ended` are the same on all ranks at the same place in the
/// program, since they leave out a stream that is fetched ahead with no `Batch::finish`.
struct StreamProgress {
  std::int64_t steps = 0;    ///< As a checkpoint would hold them.
  std::int64_t batches = 0;  ///< Those steps and this thread's scans, once a step has been taken.
  std::int64_t ended = 0;    ///< The steps of streams that are at their last batch.
  bool ends_epoch = false;   ///< The last step of any stream did.
};

/// What has been found out by reading data files through, in a form that ranks can share.
using FileIndexes = std::map<std::string, std::string>;

/// Indexes this rank's share of the datasets' files. What fails is left for `Shards` to find.
FileIndexes index_own_files(const std::map<std::string, Dataset>& datasets, Place place);

/// The paths and patterns of a dataset's files, as they were given.
std::vector<std::filesystem::path> paths_of(const Dataset& dataset);

/// One rank's shards of a run's datasets. Nothing here communicates. The rank's job owns it, and
/// it must outlive every stream. Call `resume` before the training starts; any thread may call the
/// rest. If `resume` throws, only some positions are set, and the attempt must not go on.
class Shards {
 public:
  /// Opens every dataset, and indexes the files that `indexes` lacks. Throws Refusal, naming the
  /// dataset and the cause, if one cannot be read.
  Shards(const std::map<std::string, Dataset>& datasets, std::uint64_t seed, Place place,
         FileIndexes indexes = {});
  Shards(const Shards&) = delete;
  Shards& operator=(const Shards&) = delete;
  ~Shards();

  /// As `session::get_dataset_shard`.
  [[nodiscard]] DatasetShard* find(std::string_view name) const;

  /// The number of samples by dataset name, which all ranks must agree on.
  [[nodiscard]] std::map<std::string, std::int64_t> sizes() const;

  /// By dataset name. It reads a few rows of each.
  [[nodiscard]] std::map<std::string, Metrics> fingerprints() const;
  /// Before the training starts.
  void set_checks(const std::string& name, DataChecks checks);

  /// These two are for the thread that runs `train`. The first throws Refusal if a stream has
  /// handed out batches that are known not to have been trained on.
  void check_can_save() const;
  [[nodiscard]] StreamProgress progress() const;

  /// For a loop that keeps its own position, on the thread that runs `train`: the steps that it has
  /// finished in the whole run. They are stored among the positions.
  void set_loop_steps(std::int64_t steps) const;
  /// Gives reports a step even before such a loop has begun.
  void expect_loop_steps() const;
  [[nodiscard]] std::int64_t loop_steps() const;
  /// Such a loop, which has finished `steps`, says that it can skip batches, and learns which.
  [[nodiscard]] Skips loop_skips(std::int64_t steps, std::int64_t size,
                                 std::int64_t global_size) const;
  /// Whether this attempt has begun a training loop, and has taken no step in any.
  [[nodiscard]] bool has_looped_in_vain() const;
  [[nodiscard]] bool has_begun_own_loop() const;
  /// A report's step: the sum over the run's streams, with those of earlier attempts, or the loop's
  /// count if that is ahead. Nothing for a run with no dataset and no such loop.
  [[nodiscard]] std::optional<std::int64_t> finished_steps() const;
  /// Whether a training stream has been made, or a loop counts its own steps.
  [[nodiscard]] bool has_stream() const;

  [[nodiscard]] ReplicaLog& replica_log() const;

  /// What a checkpoint stores, by dataset name. The same on ranks that took the same batches.
  [[nodiscard]] std::map<std::string, Metrics> positions() const;

  /// Goes on from stored positions. Throws Refusal for one that it does not understand, as
  /// `batches` does if the order would change. `resumed_from` is the checkpoint's folder, for those
  /// messages.
  void resume(const std::map<std::string, Metrics>& positions, const std::string& resumed_from);
  /// After `resume`: leaves these batches of a dataset out, as far as they are yet to come.
  void skip(const std::string& name, Skips::Range batches);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton::detail
