#include "coordinator.hpp"

#include <algorithm>
#include <bit>

#include "coordinator/settings/settings.hpp"
#include "coordinator/supervisor_link.hpp"
#include "core/address.hpp"
#include "core/scheduler.hpp"

namespace baton::detail {
namespace {

std::optional<Seconds> job_limit(const RunConfig& config, Seconds now) {
  std::optional<Seconds> limit;
  for (const auto& left : {scheduler_time_left(), supervisor_time_left()}) {
    if (left && now + *left < limit.value_or(config.time_limit.value_or(Seconds::max())))
      limit = now + *left;
  }
  return limit;
}

StopPolicy::Options policy_options(const RunConfig& config, std::optional<Seconds> limit) {
  if (!limit) limit = config.time_limit;
  return {limit,
          config.stop_timeout,
          interval_of(config.checkpoints),
          config.checkpoints.mean_time_between_failures,
          !config.checkpoints.interval && interval_of(config.checkpoints) > Seconds{},
          is_address(config.storage)};
}

/// A program may report again after its loop in every attempt, which gets it no further.
std::optional<RunEvent::Kind> progress_of(const Summary* start, bool was_finished,
                                          const Summary& saved) {
  if (start == nullptr || saved.positions != start->positions) return RunEvent::Kind::advanced;
  if (was_finished) return std::nullopt;
  const std::int64_t reports = saved.iteration - start->iteration;
  if (reports > 100) return RunEvent::Kind::advanced;
  const bool may_train =
      start->positions.empty() ? reports > 1 || saved.metrics != start->metrics : reports > 8;
  return may_train ? std::optional{RunEvent::Kind::nudged} : std::nullopt;
}

}  // namespace

Coordinator::Coordinator(Trial& trial, const RunConfig& config, Clock::time_point began,
                         const Watchdog& watchdog, const Summary* start)
    : trial_(trial),
      began_(began),
      watchdog_(watchdog),
      job_limit_(job_limit(config, Clock::now() - began)),
      start_(trial.is_resume() ? start : nullptr),
      policy_(policy_options(config, job_limit_), now()) {}

Decision Coordinator::decide(Signals signals) {
  if (const Seconds write = last_write_; write > Seconds{}) policy_.note_write(write);
  if (trial_.is_asked_to_stop()) policy_.note_stop_command();
  const Seconds paused = watchdog_.paused();
  policy_.note_pauses(paused);
  const Decision decision = policy_.decide(Clock::now() - began_ - paused, signals);
  if (job_limit_ && policy_.reason() == kTimeLimit) stop_job(false);
  return decision;
}

void Coordinator::record(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint,
                         std::optional<std::int64_t> step) {
  policy_.note_step(now());
  trial_.record(iteration, metrics, has_checkpoint, step);
}

void Coordinator::note_save(Seconds stall) {
  write_began_ = now();
  policy_.note_save(now(), stall);
}

void Coordinator::note_point(std::int64_t progress) {
  if (!std::has_single_bit(++points_) && now() - point_told_ < Seconds{1}) return;
  point_told_ = now();
  tell_supervisor({RunEvent::Kind::recoverable, progress});
}

void Coordinator::commit(const Summary& summary, const std::function<void()>& publish) {
  trial_.commit(summary, publish);
  const bool is_first = last_write_.exchange(now() - write_began_.load()) == Seconds{};
  if (trial_.is_simulated()) return;  // A restart gains nothing from such a save.
  if (is_first) tell_supervisor({RunEvent::Kind::saved});
  if (progress_ == RunEvent::Kind::advanced) return;
  const auto progress = progress_of(start_, trial_.was_finished(), summary);
  if (progress && std::exchange(progress_, progress) != progress)
    tell_supervisor({*progress, summary.iteration});
}

}  // namespace baton::detail
