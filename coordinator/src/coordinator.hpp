#pragma once

#include <baton/run_config.hpp>

#include <atomic>
#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "coordinator/supervisor_protocol.hpp"
#include "core/heartbeat.hpp"
#include "session/channel/watchdog.hpp"
#include "session/controller.hpp"
#include "stop_policy.hpp"
#include "trial/trial.hpp"

namespace baton::detail {

/// Rank 0's logic while `train` runs: it hands the session's events to the trial and the stop
/// policy.
class Coordinator final : public Controller {
 public:
  using Clock = std::chrono::steady_clock;

  /// `began` is when `fit` was called, and `start` what it resumes from, or null. It may ask the
  /// scheduler for the time limit.
  Coordinator(Trial& trial, const RunConfig& config, Clock::time_point began,
              const Watchdog& watchdog, const Summary* start);

  Decision decide(Signals signals) override;
  void record(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint,
              std::optional<std::int64_t> step) override;
  void note_chance_to_save() override { policy_.note_step(now()); }
  void note_save(Seconds stall) override;
  void expect_points() override { trial_.ensure_recorded(); }
  void note_point(std::int64_t progress) override;
  void sync_reports() override {
    with_heartbeat([this] { trial_.sync(); });
  }
  void adopt_keep_rules(const CheckpointConfig& rules) override {
    with_heartbeat([&] { trial_.adopt_keep_rules(rules); });
  }
  [[nodiscard]] std::string refusal_without_batches() const override {
    return trial_.refusal_without_batches();
  }
  void add_picture(std::string key, Picture picture) override {
    trial_.media().add(std::move(key), std::move(picture));
  }
  void commit(const Summary& summary, const std::function<void()>& publish) override;
  void add_score(std::int64_t iteration, double score) override {
    trial_.add_score(iteration, score);
  }
  Lenders lenders() override { return trial_.lenders(); }
  void prune() override { trial_.prune(); }
  void abort_save(const std::function<void()>& discard) override { trial_.abort_save(discard); }

  void note_unsaved_time(Seconds time) { policy_.note_unsaved_time(time); }

  /// A library that takes SIGTERM for itself can end `train` before the policy has heard of it.
  [[nodiscard]] std::string stop_reason() const {
    return std::string{policy_.reason().empty() ? "SIGTERM" : policy_.reason()};
  }

 private:
  [[nodiscard]] Seconds now() const { return Clock::now() - began_ - watchdog_.paused(); }

  Trial& trial_;
  Clock::time_point began_;
  const Watchdog& watchdog_;
  /// The scheduler's or the supervisor's, unless this `fit` has a shorter one of its own.
  std::optional<Seconds> job_limit_;
  const Summary* start_;
  std::optional<RunEvent::Kind> progress_;  ///< For the writer thread.
  StopPolicy policy_;
  std::uint64_t points_ = 0;
  Seconds point_told_{};
  // These pass between the training thread and the writer.
  std::atomic<Seconds> write_began_{};
  std::atomic<Seconds> last_write_{};
};

}  // namespace baton::detail
