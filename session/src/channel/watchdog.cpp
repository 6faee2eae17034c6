#include "session/channel/watchdog.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "core/process.hpp"

namespace baton::detail {
namespace {

using namespace std::chrono_literals;

/// How long `train` may take to unwind from a failure, which has 5 s in all to end the job.
constexpr Seconds kFailureGrace = 3s;
/// How long past `stop_timeout` the program has to reach a collective call and stop in good order.
constexpr Seconds kStopGrace = 5s;

/// Whether SIGTERM has come, or comes in a moment: a scheduler signals one process after another.
bool awaits_terminate() {
  for (int i = 0; i < 10 && !received_signals().terminate; ++i) std::this_thread::sleep_for(10ms);
  return received_signals().terminate;
}

int parent_of(std::optional<int> pid) {
  return pid ? inspect_process(*pid).value_or(ProcessFacts{}).parent : 0;
}

/// The part of the time between two laps that the process cannot have had.
Seconds pause_in(Seconds gap) { return gap > 500ms ? gap - 50ms : 0s; }

}  // namespace

Seconds Stopwatch::lap() {
  const auto now = std::chrono::steady_clock::now();
  const Seconds gap = now - std::exchange(last_, now);
  skipped_ += pause_in(gap);
  return std::min<Seconds>(gap, 500ms);
}

Seconds Stopwatch::skipped() const {
  return skipped_ + pause_in(std::chrono::steady_clock::now() - last_);
}

Watchdog::Watchdog(Attempt& attempt, const Timeouts& timeouts)
    : attempt_(attempt),
      timeouts_(timeouts),
      parent_(::getppid()),
      keeper_(keeper_process()),
      parent_of_keeper_(parent_of(keeper_)),
      ticker_(start_ticker(50ms, [this] { tick(); })) {}

void Watchdog::set_timeouts(const Timeouts& timeouts) {
  const std::scoped_lock lock{mutex_};
  timeouts_ = timeouts;
}

void Watchdog::set_roster(const Roster& roster) {
  const std::scoped_lock lock{mutex_};
  roster_ = roster;
}

Seconds Watchdog::paused() const {
  const std::scoped_lock lock{stopwatch_mutex_};
  return stopwatch_.skipped();
}

void Watchdog::tick() {
  std::unique_lock lock{stopwatch_mutex_};
  const Seconds lap = stopwatch_.lap();
  lock.unlock();
  const std::uint64_t progress = progress_.load(std::memory_order_relaxed);
  idle_ = std::exchange(seen_progress_, progress) == progress ? idle_ + lap : 0s;
  if (received_signals().terminate) since_terminate_ = since_terminate_.load() + lap;

  if (const auto ending = diagnose()) attempt_.abort_process(*ending, ending->exit_code());
}

std::optional<Ending> Watchdog::diagnose() const {
  const std::scoped_lock lock{mutex_};
  const Place place = current_place();
  // Ranks outlive a killed mpirun, and would keep the trial from the job that replaces them.
  // A scheduler's SIGTERM also kills a script around the rank, and stop_timeout bounds that case.
  const bool is_orphan = ::getppid() != parent_ || parent_of(keeper_) != parent_of_keeper_;
  if (is_orphan && !awaits_terminate() &&
      (place.world_size > 1 || environment("OMPI_COMM_WORLD_SIZE"))) {
    return Ending{Ending::Kind::failed, fmt::format("the launcher of {} has died{}",
                                                    roster_.name(place.rank), attempt_.when())};
  }
  if (idle_ == 0s) return std::nullopt;

  const std::string self = roster_.name(place.rank);
  if (phase() == Phase::mpi) {
    const auto hang = diagnose_mpi_call(self);
    return hang ? hang : diagnose_stop(place.rank, idle_);
  }
  if (phase() == Phase::callback) {
    if (timeouts_.hang == 0s || idle_ < timeouts_.callback())
      return diagnose_stop(place.rank, idle_);
    return Ending{Ending::Kind::failed,
                  fmt::format("{} has been in a callback of its State for {:.0f} s{}", self,
                              idle_.count(), attempt_.when())};
  }
  if (phase() == Phase::unwinding) {
    const Ending::Kind kind = attempt_.ending().value_or(Ending{}).kind;
    const bool is_stop = kind == Ending::Kind::stopped;
    if (idle_ < (is_stop ? timeouts_.stop + kStopGrace : kFailureGrace)) return std::nullopt;
    return Ending{kind, fmt::format("{} did not leave train after the run had {}", self,
                                    is_stop ? "stopped" : "failed")};
  }
  if (phase() != Phase::program) return std::nullopt;

  if (timeouts_.step > 0s && idle_ > timeouts_.step) {
    const auto stopped = roster_.find_stopped_rank();
    return Ending{Ending::Kind::failed,
                  fmt::format("{} made no collective call within the step_timeout of {:g} s after "
                              "{}{}",
                              stopped ? roster_.name(*stopped) : self, timeouts_.step.count(),
                              name_of(call_), attempt_.when())};
  }
  return diagnose_stop(place.rank, idle_);
}

std::optional<Ending> Watchdog::overdue_stop(int rank, Seconds silent) const {
  if (silent < kStopGrace) return std::nullopt;
  const std::scoped_lock lock{mutex_};
  return diagnose_stop(rank, silent);
}

std::optional<Ending> Watchdog::diagnose_stop(int rank, Seconds silent) const {
  if (since_terminate_.load() < timeouts_.stop + kStopGrace || silent < kStopGrace)
    return std::nullopt;
  return Ending{
      Ending::Kind::stopped,
      fmt::format(
          "stopped without a checkpoint: {} reached none within the stop_timeout of {:g} s{}",
          roster_.name(roster_.find_stopped_rank().value_or(rank)), timeouts_.stop.count(),
          attempt_.when())};
}

std::optional<Ending> Watchdog::diagnose_mpi_call(const std::string& self) const {
  if (timeouts_.hang == 0s || idle_ < timeouts_.hang) return std::nullopt;
  // MPI does not say whom it waits for. A host that can see the cause speaks first.
  const auto stopped = roster_.find_stopped_rank();
  if (!stopped && idle_ < timeouts_.hang + 1s) return std::nullopt;
  return Ending{Ending::Kind::failed,
                fmt::format("{} did not finish {}{} within the hang_timeout of {:g} s",
                            stopped ? roster_.name(*stopped) : "a rank that " + self + " waits for",
                            name_of(call_), attempt_.when(), timeouts_.hang.count())};
}

}  // namespace baton::detail
