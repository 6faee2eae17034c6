#pragma once

#include <baton/copy_fence.hpp>
#include <baton/trainer.hpp>

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "callback_list.hpp"
#include "loop_state.hpp"
#include "non_finite_check.hpp"
#include "optimizers.hpp"
#include "trainer_recovery.hpp"

namespace baton::detail {

/// What the hooks of one event have asked for.
struct Requests {
  std::optional<Metrics> report{};
  bool logs = false;
  bool checkpoint = false;
  bool stop = false;
};

/// The implementation of Trainer, which owns it. trainer_setup.cpp has what comes before the first
/// event, trainer_loop.cpp the order of events, and trainer_events.cpp what happens at each.
class TrainerLoop {
 public:
  TrainerLoop(Trainer& trainer, TrainerOptions given)
      : options(std::move(given)), trainer_(trainer) {}

  /// Adds a part's state under `<kind>/<name>`.
  void add_part(const std::string& kind, const std::string& name, const State& part);
  /// Throws Refusal once `run` has been called.
  void require_not_started(std::string_view what) const;
  void run();

  const TrainerOptions options;
  CallbackList callbacks;
  Optimizers optimizers;
  LoopState state;
  Requests requests;
  const Batch* batch = nullptr;

 private:
  using Hook = void (Callback::*)(Trainer&);

  /// When an event saves, besides when a callback requests it.
  enum class SaveRule : std::uint8_t {
    if_requested,          ///< At no other time.
    if_due_with_logs,      ///< When session::should_checkpoint says so. It reports the logs.
    if_due_with_position,  ///< The same, but it reports only the epoch and the step.
    if_unsaved,            ///< When anything has happened since the last save.
  };

  /// Evaluation or prediction.
  struct SweepKind {
    const std::vector<Sweep>& sweeps;
    const Step& step;
    SweepState& state;
    Hook begin;
    Hook step_begin;
    Hook step_end;
    Hook end;
  };
  SweepKind evaluation();
  SweepKind prediction();

  void run_events();
  void set_up(std::int64_t steps_per_epoch);
  void restore();
  void train(BatchStream& stream);
  void take_step(const Batch& next);
  void queue_sweeps(const SweepKind& kind, const std::function<bool(const Sweep&)>& is_due);
  /// Runs the queued evaluations and predictions, and then ends the epoch if it is over.
  void finish_pending_events();
  void run_sweeps(const SweepKind& kind);
  void sweep_dataset(const SweepKind& kind);
  void log_position();
  void add_to_history();

  /// Calls one hook of every callback, and then makes the report they asked for. Collective.
  void fire(Hook hook, SaveRule rule = SaveRule::if_requested);
  /// The same at a step's beginning, where the arrays stay fenced and no point is marked.
  void call_hooks_and_report(Hook hook, SaveRule rule = SaveRule::if_requested);
  /// Brings the Trainer's own entries up to date.
  void store_state();
  /// The metrics for a report that no callback has asked for.
  [[nodiscard]] Metrics logs_to_report() const;
  /// Makes one more report if a table would otherwise be left without one.
  void report_waiting_tables();
  void report(const Metrics& metrics, bool saves);

  Trainer& trainer_;
  bool has_started_ = false;
  bool has_unsaved_work_ = false;
  std::set<std::string> part_names_;
  bool saves_after_evaluations_ = false;
  State parts_;
  std::optional<NonFiniteCheck> non_finite_check_;
  StoredLoopState stored_;
  CopyFence fence_;
  std::optional<TrainerRecovery> recovery_;  ///< While it runs, if it trains.
};

/// Throws Refusal, naming the option, for one that cannot work.
void check_options(const TrainerOptions& options);

}  // namespace baton::detail
