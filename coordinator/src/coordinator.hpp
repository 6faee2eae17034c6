#pragma once

#include <baton/run_config.hpp>

#include <atomic>
#include <chrono>
#include <string>
#include <utility>

#include "session/controller.hpp"
#include "stop_policy.hpp"
#include "trial/trial.hpp"

namespace baton::detail {

/// Rank 0's logic while `train` runs: it hands the session's events to the trial and the stop
/// policy.
class Coordinator final : public Controller {
 public:
  using Clock = std::chrono::steady_clock;

  /// `began` is when `fit` was called. It may ask the scheduler for the time limit.
  Coordinator(Trial& trial, const RunConfig& config, Clock::time_point began);

  Decision decide(Signals signals) override;
  void record(std::int64_t iteration, const Metrics& metrics, bool has_checkpoint) override;
  void note_chance_to_save() override { policy_.note_step(now()); }
  void note_save(Seconds stall) override;
  void add_picture(std::string key, Picture picture) override {
    trial_.media().add(std::move(key), std::move(picture));
  }
  void commit(const Summary& summary, const std::function<void()>& publish) override;
  void add_score(std::int64_t iteration, double score) override {
    trial_.add_score(iteration, score);
  }
  void prune() override { trial_.prune(); }
  void abort_save(const std::function<void()>& discard) override { trial_.abort_save(discard); }

  [[nodiscard]] std::string stop_reason() const { return std::string{policy_.reason()}; }

 private:
  [[nodiscard]] Seconds now() const { return Clock::now() - began_; }

  Trial& trial_;
  Clock::time_point began_;
  StopPolicy policy_;
  // These pass between the training thread and the writer.
  std::atomic<Seconds> write_began_{};
  std::atomic<Seconds> last_write_{};
};

}  // namespace baton::detail
