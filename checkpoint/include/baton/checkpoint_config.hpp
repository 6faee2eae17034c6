#pragma once

#include <baton/count.hpp>
#include <baton/detail/seconds.hpp>

#include <cstdint>
#include <optional>
#include <string>

namespace baton {

/// Which end of a metric is best.
enum class Order : std::uint8_t { max, min };

/// Which checkpoints to keep, and when `session::should_checkpoint` asks for one.
struct CheckpointConfig {
  /// Keeps the best this many, and always the latest. Unset: all, unless `keep_last`,
  /// `archive_every` or `earliest_good_tolerance` is set, and then the best one.
  std::optional<Count> keep{};
  /// A checkpoint's score is this key in its own report, or in the one before or after it at the
  /// same step. Missing and NaN rank below every number, and a tie goes to the later. Empty: later
  /// is better.
  std::string metric{};
  /// Unset: what the metric's name implies. If it implies none, both ends are kept.
  std::optional<Order> order{};
  /// Asks for a checkpoint this long after the last one. Zero: never. Unset: 30 minutes, and such
  /// a checkpoint is kept only while it is the latest.
  std::optional<Seconds> interval{};
  /// If not zero, works out the interval that loses the least time, from this and the measured cost
  /// of a save (Young and Daly's rule). With `interval` too, the shorter of the two holds.
  Seconds mean_time_between_failures{};

  /// Also keeps the last this many.
  std::optional<Count> keep_last{};
  /// Also keeps the last checkpoint in each window of this many iterations: 1 to N, N + 1 to 2N,
  /// and so on.
  std::optional<Count> archive_every{};
  /// Also keeps the first checkpoint whose score is within this fraction of the best, and those
  /// that could yet take its place. From 0 to below 1: 0.005 is 0.5%. It needs a `metric`.
  std::optional<double> earliest_good_tolerance{};
  /// Maintains a copy of the best checkpoint's entries under `model/` in `<trial>/best_model`.
  bool export_best = false;
  /// Trains, and logs each save, deletion and export, but changes nothing in the storage.
  bool simulate = false;
  /// Whether large state goes into one file for each node, and not one for each rank. Unset: from
  /// 128 ranks on, for saves without a CopyFence.
  std::optional<bool> file_per_node{};
};

}  // namespace baton
