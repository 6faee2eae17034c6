#pragma once

#include <baton/checkpoint_config.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "core/threads.hpp"
#include "session/attempt.hpp"
#include "session/channel/call.hpp"
#include "session/channel/roster.hpp"

namespace baton::detail {

struct Timeouts {
  Seconds hang{};  ///< Zero: none.
  Seconds step{};  ///< Zero: none.
  Seconds stop{};

  /// For the program's callbacks in a save or a restore, which cannot give signs of life.
  [[nodiscard]] Seconds callback() const {
    return hang == Seconds{} ? hang : std::max<Seconds>(10 * hang, std::chrono::minutes{10});
  }
};

/// Time that a process has really had. A gap, as when a scheduler suspends the whole job, counts
/// for little.
class Stopwatch {
 public:
  /// Adds the time since the last call, and returns what it added.
  Seconds lap();
  /// The sum of the gaps that did not count, with the one that may just have ended.
  [[nodiscard]] Seconds skipped() const;

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  Seconds skipped_{};
};

/// Aborts the attempt when the training thread is stuck where it cannot notice that itself. The
/// Channel owns it. It has a thread of its own, which makes no MPI call; the training thread calls
/// these methods, and pays two stores for each collective call.
class Watchdog {
 public:
  enum class Phase : std::uint8_t {
    baton,      ///< In Baton's own waits, which watch themselves.
    mpi,        ///< In a blocking MPI call of Baton's.
    callback,   ///< In the program's part of a save or a restore.
    program,    ///< In `train`.
    unwinding,  ///< In `train`, after a stop or a failure was thrown.
  };

  Watchdog(Attempt& attempt, const Timeouts& timeouts);

  void enter(Phase phase) {
    phase_.store(phase, std::memory_order_relaxed);
    note_progress();
  }
  void note_progress() {
    progress_.store(progress_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  [[nodiscard]] Phase phase() const { return phase_.load(std::memory_order_relaxed); }

  void set_call(Call::Kind call) { call_.store(call, std::memory_order_relaxed); }

  void set_timeouts(const Timeouts& timeouts);
  void set_roster(const Roster& roster);

  /// How long this process has been suspended.
  [[nodiscard]] Seconds paused() const;

  /// The ending for a rank that has been `silent` so long, if a stop is overdue by now.
  [[nodiscard]] std::optional<Ending> overdue_stop(int rank, Seconds silent) const;

 private:
  void tick();
  [[nodiscard]] std::optional<Ending> diagnose() const;
  [[nodiscard]] std::optional<Ending> diagnose_stop(int rank, Seconds silent) const;
  [[nodiscard]] std::optional<Ending> diagnose_mpi_call(const std::string& self) const;

  Attempt& attempt_;
  std::atomic<Phase> phase_ = Phase::mpi;
  std::atomic<std::uint64_t> progress_ = 0;
  std::atomic<Call::Kind> call_ = Call::Kind::start;
  std::atomic<Seconds> since_terminate_{};

  mutable std::mutex mutex_;
  Timeouts timeouts_;
  Roster roster_;

  mutable std::mutex stopwatch_mutex_;
  Stopwatch stopwatch_;

  // For the watchdog's own thread.
  std::uint64_t seen_progress_ = 0;
  Seconds idle_{};
  int parent_;
  std::optional<int> keeper_;
  int parent_of_keeper_;
  std::jthread ticker_;
};

}  // namespace baton::detail
