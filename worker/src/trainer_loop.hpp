#pragma once

#include <baton/copy_fence.hpp>
#include <baton/trainer.hpp>

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "callback_list.hpp"
#include "finite_model.hpp"
#include "loop_state.hpp"
#include "optimizers.hpp"

namespace baton::detail {

/// What the hooks of one event have asked for.
struct Requests {
  std::optional<Metrics> report{};
  bool logs = false;
  bool checkpoint = false;
  bool stop = false;
};

/// All that a Trainer has, and its loop.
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

  /// Whether an event saves when the session asks for that, or in any case, and with what metrics.
  enum class Saving : std::uint8_t { no, if_asked_with_logs, if_asked_with_position, if_changed };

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
  void schedule(const SweepKind& kind, const std::function<bool(const Sweep&)>& is_due);
  void finish_what_is_due();
  void sweep(const SweepKind& kind);
  void sweep_dataset(const SweepKind& kind);
  void note_position();
  void add_to_history();

  void announce(Hook hook, Saving saving = Saving::no);
  /// For a checkpoint whose event has no report.
  [[nodiscard]] Metrics chosen_logs() const;
  /// Makes one more report if a table would otherwise be left without one.
  void report_waiting_tables();
  void report(const Metrics& metrics, bool saves);

  Trainer& trainer_;
  bool has_started_ = false;
  bool has_unsaved_work_ = false;
  std::set<std::string> part_names_;
  bool saves_after_evaluations_ = false;
  State parts_;
  std::optional<FiniteModel> finite_model_;
  StoredLoopState stored_;
  CopyFence fence_;
};

/// Throws Refusal, naming the option, for one that cannot work.
void check_options(const TrainerOptions& options);

}  // namespace baton::detail
