#include "data/shards.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <new>
#include <vector>

#include "core/log.hpp"
#include "core/text.hpp"
#include "data/shard.hpp"
#include "data_files.hpp"

namespace baton::detail {
namespace {

std::int64_t step_in(const Metrics& position) {
  constexpr std::int64_t kMost = std::int64_t{1} << 50;  // So that a sum cannot overflow.
  const auto* const step =
      position.contains("step") ? std::get_if<std::int64_t>(&position.at("step")) : nullptr;
  return step != nullptr ? std::clamp<std::int64_t>(*step, 0, kMost) : 0;
}

/// Of a loop that keeps its own, and has not said that it can skip batches.
Position loop_at(std::int64_t step) { return {.order = {.size = 0}, .step = step}; }

NamedTable open_dataset(const std::string& name, const Dataset& dataset, DataFiles& files) {
  // Checkpoints store the name as JSON, from which it must come back the same.
  if (name.empty() || !is_utf8(name)) {
    throw Refusal(
        fmt::format("{} cannot name a dataset. Use UTF-8 text that is not empty.", quote(name)));
  }
  TablePtr table;
  try {
    table = DatasetOpener::open(dataset, files);
  } catch (const Error& error) {
    throw Refusal(fmt::format("cannot read dataset {}: {}", quote(name), error.what()));
  } catch (const std::bad_alloc&) {
    throw Refusal(fmt::format(
        "cannot read dataset {}: it does not fit in memory. Give each rank more.", quote(name)));
  }
  if (table->size() == 0) {
    throw Refusal(
        fmt::format("dataset {} is empty. Give it samples, or take it out of the run's datasets.",
                    quote(name)));
  }
  return {name, std::move(table)};
}

}  // namespace

std::vector<Path> paths_of(const Dataset& dataset) {
  std::vector<Path> paths;
  for (const FileSet& set : DatasetOpener::files(dataset))
    paths.insert(paths.end(), set.patterns.begin(), set.patterns.end());
  return paths;
}

FileIndexes index_own_files(const std::map<std::string, Dataset>& datasets, Place place) {
  DataFiles files;
  // A file that several datasets use gets one turn, and so one rank.
  std::map<Path, std::size_t> turns;
  try {
    for (const auto& [name, dataset] : datasets) {
      for (const FileSet& set : DatasetOpener::files(dataset)) {
        for (const Path& path : set.is_indexed ? find_files(set.patterns) : std::vector<Path>{}) {
          const std::size_t turn = turns.try_emplace(path, turns.size()).first->second;
          if (static_cast<int>(turn) % place.world_size == place.rank)
            files.index(path, set.options);
        }
      }
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): opening names the dataset too.
  }
  return files.take_indexes();
}

struct Shards::Impl {
  Place place;
  std::uint64_t seed = 0;
  DataFiles files;
  /// Those whose files would come in another order if they were sorted by their names' bytes.
  std::map<std::string, Dataset> numbered;
  ReplicaLog replica_log;
  std::map<std::string, Shard, std::less<>> shards;
  /// Stored positions of datasets that this attempt does not have, kept for one that does.
  std::map<std::string, Metrics> absent;
  /// Of a loop that keeps its own. Its order has a size only if it can skip batches.
  std::optional<Position> loop;
  bool has_own_loop_begun = false;
  bool has_own_loop_moved = false;
  std::int64_t resumed_steps = 0;  ///< Of the streams.

  Position& own_loop() { return loop ? *loop : loop.emplace(loop_at(0)); }

  void open(const std::string& name, const Dataset& dataset) {
    NamedTable table = open_dataset(name, dataset, files);
    const bool is_numbered = files.take_was_reordered();
    if (is_numbered) numbered.emplace(name, dataset);
    shards.erase(name);
    shards.try_emplace(name, std::move(table), seed, place, replica_log, is_numbered);
  }

  /// A run that has read files in the order of their names' bytes goes on so, in all its datasets,
  /// since they may be slices of one.
  void keep_file_order(const std::map<std::string, Metrics>& positions) {
    const auto has_read_by_bytes = [&](const auto& dataset) {
      const auto stored = positions.find(dataset.first);
      const auto position =
          stored == positions.end() ? std::nullopt : Position::from_record(stored->second);
      return position && !position->has_numbered_files &&
             position->order.size == shards.at(dataset.first).size();
    };
    const auto found = std::ranges::find_if(numbered, has_read_by_bytes);
    if (found == numbered.end()) return;
    if (place.rank == 0) {
      log(LogLevel::warning,
          "this run began with the files of dataset {} in the order of their names' bytes, with 10 "
          "before 2, and keeps it. A new trial takes them in the order of their numbers.",
          quote(found->first));
    }
    files.sort_by_bytes();
    for (const auto& [name, dataset] : std::exchange(numbered, {})) open(name, dataset);
  }

  [[nodiscard]] std::string names() const {
    std::vector<std::string> all;
    all.reserve(shards.size());
    for (const auto& [name, shard] : shards) all.push_back(name);
    return quote_list(all);
  }
};

Shards::Shards(const std::map<std::string, Dataset>& datasets, std::uint64_t seed, Place place,
               FileIndexes indexes)
    : impl_(std::make_unique<Impl>()) {
  impl_->place = place;
  impl_->seed = seed;
  impl_->files = DataFiles{std::move(indexes)};
  for (const auto& [name, dataset] : datasets) impl_->open(name, dataset);
}

Shards::~Shards() = default;

DatasetShard* Shards::find(std::string_view name) const {
  auto& shards = impl_->shards;
  if (shards.empty()) return nullptr;
  if (name.empty()) {
    if (shards.size() == 1) return &shards.begin()->second.handle();
    throw Refusal(fmt::format(
        "get_dataset_shard needs a name, as the run has several datasets: {}.", impl_->names()));
  }
  const auto found = shards.find(name);
  if (found == shards.end()) {
    throw Refusal(
        fmt::format("there is no dataset {}. The run has {}.", quote(name), impl_->names()));
  }
  return &found->second.handle();
}

std::map<std::string, std::int64_t> Shards::sizes() const {
  std::map<std::string, std::int64_t> all;
  for (const auto& [name, shard] : impl_->shards) all.emplace(name, shard.size());
  return all;
}

std::map<std::string, Metrics> Shards::fingerprints() const {
  std::map<std::string, Metrics> all;
  for (const auto& [name, shard] : impl_->shards)
    all[name] = fingerprint_of(*shard.dataset().table);
  return all;
}

void Shards::set_checks(const std::string& name, DataChecks checks) {
  impl_->shards.at(name).set_checks(std::move(checks));
}

void Shards::check_can_save() const {
  for (const auto& [name, shard] : impl_->shards) shard.check_can_save();
}

StreamProgress Shards::progress() const {
  StreamProgress all;
  for (const auto& [name, shard] : impl_->shards) {
    const StreamProgress own = shard.progress();
    all = {all.steps + own.steps, all.batches + own.batches, all.ended + own.ended,
           all.ends_epoch || own.ends_epoch};
  }
  return all;
}

void Shards::set_loop_steps(std::int64_t steps) const {
  impl_->has_own_loop_begun = true;
  impl_->has_own_loop_moved |= std::exchange(impl_->own_loop().step, steps) != steps;
}

void Shards::expect_loop_steps() const { impl_->own_loop(); }

bool Shards::has_begun_own_loop() const { return impl_->has_own_loop_begun; }

std::int64_t Shards::loop_steps() const { return impl_->loop ? impl_->loop->step : 0; }

Skips Shards::loop_skips(std::int64_t steps, std::int64_t size, std::int64_t global_size) const {
  Position& loop = impl_->own_loop();
  // A loop that is elsewhere has taken only the weights of another's checkpoint.
  if (loop.step != steps) loop = loop_at(steps);
  loop.order = {.size = size, .global_size = global_size};
  return loop.skips;
}

bool Shards::has_looped_in_vain() const {
  const auto has_looped = [](const auto& one) { return one.second.has_looped(); };
  return (impl_->has_own_loop_begun || std::ranges::any_of(impl_->shards, has_looped)) &&
         !impl_->has_own_loop_moved && progress().steps == impl_->resumed_steps;
}

std::optional<std::int64_t> Shards::finished_steps() const {
  if (impl_->shards.empty() && !has_stream()) return std::nullopt;
  std::int64_t in_streams = progress().steps;
  for (const auto& [name, position] : impl_->absent) in_streams += step_in(position);
  return std::max(in_streams, loop_steps());
}

bool Shards::has_stream() const {
  const auto has_own = [](const auto& one) { return one.second.has_stream(); };
  return impl_->loop || !impl_->absent.empty() || std::ranges::any_of(impl_->shards, has_own);
}

ReplicaLog& Shards::replica_log() const { return impl_->replica_log; }

std::map<std::string, Metrics> Shards::positions() const {
  std::map<std::string, Metrics> all = impl_->absent;
  if (const auto& loop = impl_->loop)
    all[kLoopPosition] = loop->order.size > 0 ? loop->to_record() : Metrics{{"step", loop->step}};
  for (const auto& [name, shard] : impl_->shards) {
    if (const auto position = shard.position()) all.emplace(name, position->to_record());
  }
  return all;
}

void Shards::resume(const std::map<std::string, Metrics>& positions,
                    const std::string& resumed_from) {
  impl_->keep_file_order(positions);
  for (const auto& [name, record] : positions) {
    if (const auto found = impl_->shards.find(name); found != impl_->shards.end()) {
      found->second.resume(record, resumed_from);
      continue;
    }
    if (name == kLoopPosition) {
      impl_->loop = Position::from_record(record).value_or(loop_at(step_in(record)));
      continue;
    }
    impl_->absent[name] = record;
    if (impl_->place.rank == 0) {
      log(LogLevel::warning,
          "{} has a position in dataset {}, but the run's datasets are {}. The position is kept; a "
          "dataset under a new name starts at its first batch.",
          resumed_from, quote(name), impl_->names());
    }
  }
  impl_->resumed_steps = progress().steps;
}

void Shards::skip(const std::string& name, Skips::Range batches) {
  if (name == kLoopPosition && impl_->loop) impl_->loop->skips.add(batches, impl_->loop->step);
  if (const auto found = impl_->shards.find(name); found != impl_->shards.end())
    found->second.skip(batches);
}

}  // namespace baton::detail
