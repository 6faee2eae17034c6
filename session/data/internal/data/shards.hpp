#pragma once

#include <baton/dataset.hpp>
#include <baton/dataset_shard.hpp>
#include <baton/metrics.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "core/process.hpp"

namespace baton::detail {

/// One rank's shards of a run's datasets. Nothing here communicates. The rank's job owns it, and
/// it must outlive every stream. Call `resume` before the training starts; any thread may call the
/// rest. If `resume` throws, only some positions are set, and the attempt must not go on.
class Shards {
 public:
  /// Opens every dataset. Throws Refusal, naming the dataset and the cause, if one cannot be read.
  Shards(const std::map<std::string, Dataset>& datasets, std::uint64_t seed, Place place);
  Shards(const Shards&) = delete;
  Shards& operator=(const Shards&) = delete;
  ~Shards();

  /// As `session::get_dataset_shard`.
  [[nodiscard]] DatasetShard* find(std::string_view name) const;

  /// The number of samples by dataset name, which all ranks must agree on.
  [[nodiscard]] std::map<std::string, std::int64_t> sizes() const;

  /// What a checkpoint stores, by dataset name. The same on ranks that took the same batches.
  [[nodiscard]] std::map<std::string, Metrics> positions() const;

  /// Goes on from stored positions. Throws Refusal for one that it does not understand, as
  /// `batches` does if the order would change. `resumed_from` is the checkpoint's folder, for those
  /// messages.
  void resume(const std::map<std::string, Metrics>& positions, const std::string& resumed_from);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton::detail
