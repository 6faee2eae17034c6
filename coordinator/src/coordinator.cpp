#include "coordinator.hpp"

#include <algorithm>

#include "coordinator/settings/settings.hpp"
#include "coordinator/supervisor_link.hpp"
#include "core/scheduler.hpp"

namespace baton::detail {
namespace {

StopPolicy::Options policy_options(const RunConfig& config, Seconds now) {
  std::optional<Seconds> limit = config.time_limit;
  for (const auto& left : {scheduler_time_left(), supervisor_time_left()}) {
    if (left) limit = std::min(limit.value_or(Seconds::max()), now + *left);
  }
  return {limit, config.stop_timeout, interval_of(config.checkpoints),
          config.checkpoints.mean_time_between_failures,
          !config.checkpoints.interval && interval_of(config.checkpoints) > Seconds{}};
}

}  // namespace

Coordinator::Coordinator(Trial& trial, const RunConfig& config, Clock::time_point began)
    : trial_(trial), began_(began), policy_(policy_options(config, now()), now()) {}

Decision Coordinator::decide(Signals signals) {
  if (const Seconds write = last_write_; write > Seconds{}) policy_.note_write(write);
  if (trial_.is_asked_to_stop()) policy_.note_stop_command();
  return policy_.decide(now(), signals);
}

void Coordinator::record(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint) {
  policy_.note_step(now());
  trial_.record(iteration, metrics, has_checkpoint);
}

void Coordinator::note_save(Seconds stall) {
  write_began_ = now();
  policy_.note_save(now(), stall);
}

void Coordinator::commit(const Summary& summary, const std::function<void()>& publish) {
  trial_.commit(summary, publish);
  const bool is_first = last_write_.exchange(now() - write_began_.load()) == Seconds{};
  // A restart gains nothing from a simulated save.
  if (is_first && !trial_.is_simulated()) {
    tell_supervisor({.kind = RunEvent::Kind::saved, .iteration = summary.iteration});
  }
}

}  // namespace baton::detail
