#pragma once

// The parts of a small Trainer, for tests that run on every rank.

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

#include "core/json.hpp"
#include "support/mpi.hpp"

namespace baton::testing::toy {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pointwise;
using ::testing::SizeIs;
using ::testing::ThrowsMessage;
using Reals = std::vector<double>;

inline constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

inline auto is_near(const Reals& expected) {
  return Pointwise(::testing::NanSensitiveDoubleNear(1e-12), expected);
}

/// Counts its steps.
struct Counter final : Optimizer {
  explicit Counter(Reals first = {1}) : rates(std::move(first)) {}
  void step() override { ++steps; }
  State state() override { return State{}.replicated("steps", steps); }
  [[nodiscard]] Reals learning_rates() const override { return rates; }
  void set_learning_rates(const Reals& given) override { rates = given; }

  Reals rates;
  std::int64_t steps = 0;
};

struct AtStepEnd final : Callback {
  explicit AtStepEnd(std::function<void(Trainer&)> given) : action(std::move(given)) {}
  void on_train_step_end(Trainer& trainer) override { action(trainer); }

  std::function<void(Trainer&)> action;
};

/// Its "loss" is the batch's step, and "indices" the sum of its samples' numbers.
inline Metrics measure(const Batch& batch) {
  const auto indices = batch.indices();
  return {{"loss", batch.step()},
          {"indices", sum(std::reduce(indices.begin(), indices.end(), 0.0))}};
}

/// A step whose "loss" is each of the values in turn.
inline Step losses(const Reals& values) {
  return [values](const Batch& batch) {
    return Metrics{{"loss", values.at(static_cast<std::size_t>(batch.step()))}};
  };
}

/// Epochs of three steps, with 4, 4 and 2 samples.
class ToyTest : public FitTest {
 protected:
  ToyTest() {
    config.datasets = {
        {"train", Dataset::range(10)}, {"valid", Dataset::range(6)}, {"probe", Dataset::range(3)}};
  }

  /// An attempt with `options`, an optimizer, `reporting`, and whatever `add` adds.
  std::function<void()> attempt(std::function<void(Trainer&)> add = {}) {
    return [this, add = std::move(add)] {
      counter = Counter{};
      Trainer trainer{options};
      trainer.add_optimizer("sgd", counter);
      if (add) add(trainer);
      trainer.add_callback(ReportCheckpointCallback{reporting});
      trainer.run();
      history = trainer.history();
    };
  }

  template <std::derived_from<Callback>... Callbacks>
  std::function<void()> attempt_with(const Callbacks&... callbacks) {
    return attempt([callbacks...](Trainer& trainer) { (trainer.add_callback(callbacks), ...); });
  }

  [[nodiscard]] std::vector<Metrics> journal() const;

  /// A metric's values, from the reports that have it.
  [[nodiscard]] Reals series(std::string_view key) const {
    Reals values;
    for (const Metrics& report : journal()) {
      if (report.contains(key)) values.push_back(report.number(key));
    }
    return values;
  }

  /// The same with one for each step, whose logs later events may report again.
  [[nodiscard]] Reals by_step(std::string_view key) const {
    Reals values;
    for (const Metrics& report : journal()) {
      if (report.number("step") > static_cast<double>(values.size()))
        values.push_back(report.number(key));
    }
    return values;
  }

  /// What rank 0 writes to standard error in an attempt that finishes.
  [[nodiscard]] std::string log_of(const std::function<void()>& train) const {
    ::testing::internal::CaptureStderr();
    finish(train);
    return text_from(0, ::testing::internal::GetCapturedStderr());
  }

  TrainerOptions options{.batches = {.global_size = 4, .epochs = 2},
                         .train_step = measure,
                         .default_callbacks = false};
  ReportCheckpointOptions reporting{.report_metrics_on = "train_batch_end"};
  Counter counter;
  std::vector<Metrics> history;
};

inline std::vector<Metrics> ToyTest::journal() const {
  std::vector<Metrics> reports;
  std::istringstream lines{text_from(0, rank() == 0 ? slurp(trial_dir() / "metrics.jsonl") : "")};
  for (std::string line; std::getline(lines, line);) {
    reports.push_back(detail::metrics_from_json(detail::parse_json(line).at("metrics")));
  }
  return reports;
}

}  // namespace baton::testing::toy
