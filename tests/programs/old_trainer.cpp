// The program that wrote tests/data/format-1-trainer. What it trains and saves must not change.
//
//   old_trainer storage=P [fail_at=STEP]
//
// Its arithmetic is exact, so that it gives the same values on every platform.

#include <baton/baton.hpp>

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "support/options.hpp"

namespace {

class MeanLearner final : public baton::Optimizer {
 public:
  baton::Metrics measure(const baton::Batch& batch, bool learns) {
    double total = 0;
    for (const std::int64_t sample : batch.indices()) total += static_cast<double>(sample);
    if (learns) gradient_[0] = (weight * static_cast<double>(batch.size())) - total;
    return {{"loss", baton::sum(total)}, {"weight", baton::max(weight)}};
  }

  void step() override {
    baton::session::all_reduce(gradient_, baton::Op::sum);
    velocity_ = (velocity_ / 2) + std::exchange(gradient_[0], 0);
    weight -= rates_[0] * velocity_;
  }
  baton::State state() override { return baton::State{}.replicated("velocity", velocity_); }
  [[nodiscard]] std::vector<double> learning_rates() const override { return rates_; }
  void set_learning_rates(const std::vector<double>& rates) override { rates_ = rates; }

  double weight = 0;

 private:
  std::array<double, 1> gradient_{};
  double velocity_ = 0;
  std::vector<double> rates_{0.125};
};

class IterationPrinter final : public baton::Tracker {
 public:
  [[nodiscard]] std::string name() const override { return "printer"; }
  void log(std::span<const baton::TrackedReport> reports) override {
    for (const baton::TrackedReport& report : reports) fmt::print("tracked {}\n", report.iteration);
  }
};

baton::ImageTable draw_step(const baton::Trainer& trainer) {
  const std::vector pixels(6, static_cast<std::uint8_t>(trainer.position().step));
  return {.columns = {"step"}, .rows = {{baton::Image{pixels, {2, 3}}}}};
}

void train(std::int64_t fail_at) {
  MeanLearner model;
  baton::Trainer trainer{{
      .batches = {.global_size = 4, .epochs = 4},
      .train_step =
          [&](const baton::Batch& batch) {
            if (batch.step() + 1 == fail_at) throw std::runtime_error("the loss exploded");
            return model.measure(batch, true);
          },
      .evaluate_step = [&](const baton::Batch& batch) { return model.measure(batch, false); },
      .evaluations = {{.dataset = "valid", .every_steps = 2}},
      .windowed = {"loss"},
      .default_callbacks = false,
  }};
  trainer.add_component("mean", baton::State{}.replicated("weight", model.weight));
  trainer.add_optimizer("sgd", model);
  trainer.add_callback(baton::LearningRateSchedule{{baton::schedules::step(6, 0.5)}});
  trainer.add_callback(
      baton::ReduceOnPlateau{{.plateau = {.metric = "valid/loss", .patience = 4}, .factor = 0.5}});
  trainer.add_callback(baton::EarlyStopping{{.metric = "valid/loss", .patience = 6}});
  trainer.add_callback(baton::ImageTableCallback{{.predict = draw_step}});
  trainer.add_callback(baton::ReportCheckpointCallback{
      {.checkpoint_on = "test_end", .report_metrics_on = {"train_batch_end", "test_end"}}});
  trainer.run();
}

}  // namespace

int main(int argc, char** argv) {
  const baton::testing::Options options{argc, argv};
  baton::RunConfig config{.storage = options.text("storage"), .experiment = "test"};
  config.checkpoints = {.keep = 1, .export_best = true};
  config.datasets = {{"train", baton::Dataset::range(12)}, {"valid", baton::Dataset::range(6)}};
  config.params = {{"lr", 0.125}};
  config.trackers.push_back(std::make_shared<IterationPrinter>());
  return baton::fit(config, [&] { train(options.whole("fail_at")); }).exit_code();
}
