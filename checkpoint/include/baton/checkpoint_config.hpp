#pragma once

#include <baton/count.hpp>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace baton {

/// Any std::chrono duration converts to this.
using Seconds = std::chrono::duration<double>;

/// Which end of a metric is best.
enum class Order : std::uint8_t { max, min };

/// Which checkpoints to keep, and when `session::should_checkpoint` asks for one.
struct CheckpointConfig {
  /// Keeps the best this many, and always the latest. Unset: keeps all.
  std::optional<Count> keep{};
  /// A checkpoint's score is this key in its own report. Missing and NaN rank below every number,
  /// and a tie goes to the later. Empty: later is better.
  std::string metric{};
  Order order = Order::max;

  /// Asks for a checkpoint this long after the last one. Zero: no interval.
  Seconds interval{};
  /// If not zero, works out the interval that loses the least time, from this and the measured cost
  /// of a save (Young and Daly's rule). With `interval` too, the shorter of the two holds.
  Seconds mean_time_between_failures{};
};

}  // namespace baton
