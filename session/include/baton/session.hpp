#pragma once

#include <baton/checkpoint.hpp>
#include <baton/copy_fence.hpp>
#include <baton/dataset_shard.hpp>
#include <baton/element.hpp>
#include <baton/image.hpp>
#include <baton/metrics.hpp>
#include <baton/state.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace baton {

enum class Op : std::uint8_t { sum, min, max };

/// What the job has to work with.
struct TrialResources {
  struct Node {
    std::string host{};
    std::vector<int> ranks{};  ///< World ranks, in the order of their local ranks.
    std::int64_t cpus = 0;     ///< Those that its ranks may run on.
    std::int64_t gpus = 0;     ///< Those that its ranks can see.
  };

  std::vector<Node> nodes{};  ///< By node rank.
};

namespace detail {

template <typename Range>
concept Contiguous = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                     std::is_trivially_copyable_v<std::ranges::range_value_t<Range>>;

template <typename Range>
concept Writable = Contiguous<Range> &&
                   !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>;

void all_reduce(std::span<std::byte> values, ElementType type, Op op);
void broadcast(std::span<std::byte> values, int root);
/// `allocate` is told the total number of bytes, and returns where they go.
void all_gather(std::span<const std::byte> values, std::size_t element_size,
                const std::function<std::byte*(std::size_t)>& allocate);

}  // namespace detail

/// What one rank sees while `fit` runs its `train`. Outside a session each function warns once and
/// returns a default, as if there were one rank and no run. In a job of several ranks, those that
/// exchange values throw Error instead.
///
/// Getters work from any thread. Collective functions belong to the thread that runs `train`, and
/// all ranks must call the same ones in the same order. Once one has thrown a stop or a failure,
/// every later one throws it again.
namespace session {

int get_world_size();
int get_world_rank();
/// This rank's index among the ranks of its node.
int get_local_rank();
int get_local_world_size();
/// The index of this rank's node. Nodes are in the order of their lowest ranks.
int get_node_rank();

std::string get_experiment_name();
std::string get_trial_name();
/// Unique to the trial, and the same in every attempt.
std::string get_trial_id();
/// As rank 0 sees it. Other hosts may not share it.
std::filesystem::path get_trial_dir();
TrialResources get_trial_resources();

/// The checkpoint or recovery point that this attempt resumes from, already verified.
std::optional<Checkpoint> get_checkpoint();

/// This rank's part of a dataset, valid until `train` ends. No name means the only dataset. Null if
/// the run has none. Throws Refusal, listing the names, for a wrong one.
DatasetShard* get_dataset_shard(std::string_view name = {});

/// Whether a stop is pending, the save interval has passed, or a stream is at its last batch. The
/// same on every rank. It repeats what the last collective call decided. If that is three batches
/// or 200 calls old, or five calls outside a stream, it is collective itself.
bool should_checkpoint();

/// On rank 0, stores a PNG that the next report's journal line names; other ranks return. From any
/// thread. It replaces what was logged under the same key since the last report. Throws Refusal
/// for a key that is empty or not UTF-8. If the storage fails, that only warns.
void log_image(std::string_view key, const Image& image);
/// The same for each cell, and for one sheet of them all. A table with no rows stores nothing.
/// Throws Refusal for one that is ragged or too large.
void log_table(std::string_view key, const ImageTable& table);

/// Adds an iteration to the journal, and returns the reduced metrics. Collective.
/// Throws Error if an earlier save failed. That error may be caught: the report is in the journal
/// then, but a checkpoint that came with it was not taken.
Metrics report(const Metrics& metrics);

/// Also saves `state`, whose memory may change as soon as this returns. The checkpoint declares
/// every batch handed out so far finished. If a stop is pending, this waits until the checkpoint is
/// durable and unwinds `train` with an exception that is no std::exception.
Metrics report(const Metrics& metrics, const State& state);

/// As above, but it returns before the large arrays are copied: see CopyFence.
Metrics report(const Metrics& metrics, const State& state, CopyFence& fence);

/// As above, but puts the files of a `Checkpoint::from_directory` into the run. Ranks with no
/// files pass std::nullopt; if all do, there is no checkpoint.
Metrics report(const Metrics& metrics, const std::optional<Checkpoint>& checkpoint);

/// From now on every report declares `state` consistent, so that Baton can keep recovery points of
/// it in the nodes' memory, and a stop saves it. Collective. `state` must live until `train`
/// returns or another is protected.
void protect(const State& state);
/// As above, and if a rank dies the others rescue the last reported step. Call `fence.wait()`
/// before each update: see CopyFence. The protection ends with the fence.
void protect(const State& state, CopyFence& fence);
/// These two keep a temporary State.
void protect(State&& state);
void protect(State&& state, CopyFence& fence);

/// Combines metrics as `report` does, but reports nothing. Collective. A reduced entry stays a
/// Reduced, with the weight of all ranks, so it can be combined further.
Metrics reduce(const Metrics& metrics);

/// Blocks until the last reported checkpoint is durable. Collective.
/// Throws Error if writing it failed; older checkpoints are then untouched.
void wait_for_checkpoint();

/// Replaces `values` with their element-wise reduction over all ranks. Collective.
template <detail::Writable Range>
  requires Element<std::ranges::range_value_t<Range>>
void all_reduce(Range&& values, Op op) {
  detail::all_reduce(std::as_writable_bytes(std::span{values}),
                     detail::element_type_of<std::ranges::range_value_t<Range>>, op);
}

/// Replaces `values` with those of rank `root`, which must be as many. Collective.
template <detail::Writable Range>
void broadcast(Range&& values, int root = 0) {
  detail::broadcast(std::as_writable_bytes(std::span{values}), root);
}

/// Every rank's values end to end, in rank order. Their lengths may differ. Collective.
template <detail::Contiguous Range>
std::vector<std::ranges::range_value_t<Range>> all_gather(const Range& values) {
  using Value = std::ranges::range_value_t<Range>;
  // std::vector<bool> has no contiguous storage to gather into.
  std::vector<std::conditional_t<std::is_same_v<Value, bool>, char, Value>> all;
  detail::all_gather(std::as_bytes(std::span{values}), sizeof(Value), [&](std::size_t bytes) {
    all.resize(bytes / sizeof(Value));
    return reinterpret_cast<std::byte*>(all.data());
  });
  if constexpr (std::is_same_v<Value, bool>) {
    return {all.begin(), all.end()};
  } else {
    return all;
  }
}

/// Returns once every rank has called it. Collective.
void barrier();

}  // namespace session
}  // namespace baton
