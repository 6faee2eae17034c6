#pragma once

// Callbacks that steer training by its position or by its metrics. All of them resume exactly.
// Each copies its options. A constructor throws Refusal for one that is missing or out of range.

#include <baton/callback.hpp>
#include <baton/checkpoint_config.hpp>
#include <baton/count.hpp>

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <utility>
#include <vector>

namespace baton {

/// The factor on the learning rates at a step or an epoch, which count from 0.
using Schedule = std::function<double(std::int64_t)>;

/// Each throws Refusal for a length below 1 or a negative factor.
namespace schedules {

/// Rises in a straight line, from 1 / `length` to 1. Then `after` takes over, from its own 0.
Schedule warm_up(Count length, Schedule after = {});
/// Multiplies by `factor` once in `every` steps or epochs.
Schedule step(Count every, double factor);
/// Half a cosine from 1 down to `least`, where it stays from `length` on.
Schedule cosine(Count length, double least = 0);

}  // namespace schedules

enum class Per : std::uint8_t { step, epoch };

struct ScheduleOptions {
  Schedule factor{};
  Per per = Per::step;
  std::string optimizer{};  ///< Empty for all.
};

/// Before each training step, sets every group's learning rate to its first one times the
/// schedule's factor. A change that something else makes, such as ReduceOnPlateau, scales all later
/// rates.
class LearningRateSchedule final : public Callback {
 public:
  explicit LearningRateSchedule(ScheduleOptions options);

  [[nodiscard]] std::string name() const override;
  State state() override;
  void on_train_step_begin(Trainer& trainer) override;

 private:
  ScheduleOptions options_;
  std::vector<double> base_;
  std::vector<double> last_set_;
};

/// Defines when a metric has stopped improving. The metric is checked whenever an evaluation or an
/// epoch ends with it in the logs, but at most once for each training step.
struct Plateau {
  std::string metric{};
  /// Unset: what the metric's name implies, as for checkpoints. It is refused if that is none.
  std::optional<Order> order{};
  /// This many checks in a row with no improvement make a plateau.
  Count patience = 3;
  /// An improvement beats the best so far by more than this. NaN is none.
  double least_change = 0;
};

namespace detail {

/// Calls `on_plateau` at each plateau, and then counts from zero again.
class PlateauWatcher : public Callback {
 public:
  State state() override;
  void on_evaluate_end(Trainer& trainer) override { check(trainer); }
  void on_epoch_end(Trainer& trainer) override { check(trainer); }
  void on_train_end(Trainer& trainer) override;

 protected:
  explicit PlateauWatcher(Plateau plateau);
  [[nodiscard]] const Plateau& plateau() const { return plateau_; }

 private:
  virtual void on_plateau(Trainer& trainer, double best) = 0;
  void check(Trainer& trainer);

  Plateau plateau_;
  double best_ = std::numeric_limits<double>::quiet_NaN();
  std::int64_t bad_checks_ = 0;
  std::int64_t last_step_ = -1;
};

}  // namespace detail

struct ReduceOnPlateauOptions {
  Plateau plateau{};
  double factor = 0.1;
  double least_rate = 0;
  std::string optimizer{};  ///< Empty for all.
};

/// Multiplies the learning rates by `factor` at each plateau, but not to below `least_rate`.
class ReduceOnPlateau final : public detail::PlateauWatcher {
 public:
  explicit ReduceOnPlateau(ReduceOnPlateauOptions options);
  [[nodiscard]] std::string name() const override;

 private:
  void on_plateau(Trainer& trainer, double best) override;

  ReduceOnPlateauOptions options_;
};

/// Stops training at a plateau. The run is then finished, and stays so when the job is run again.
class EarlyStopping final : public detail::PlateauWatcher {
 public:
  explicit EarlyStopping(Plateau watched) : PlateauWatcher(std::move(watched)) {}

 private:
  void on_plateau(Trainer& trainer, double best) override;
};

/// Fails the run at a training step whose metric is NaN or infinite, before that step can be saved.
/// The last checkpoint before it stays the one to resume.
class StopOnNonFinite final : public Callback {
 public:
  explicit StopOnNonFinite(std::string metric = "train/loss") : metric_(std::move(metric)) {}
  void on_train_step_end(Trainer& trainer) override;

 private:
  std::string metric_;
};

}  // namespace baton
