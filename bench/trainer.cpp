// What the Trainer, with its default callbacks, adds to a step of the plain loop. The steps do no
// work. Every round runs both loops, so that they share the machine's good and bad spells.

#include <baton/baton.hpp>

#include <fmt/core.h>

#include <functional>

#include "timing.hpp"

namespace baton::bench {
namespace {

constexpr int kWarmUpRounds = 2;
constexpr int kRounds = 21;
constexpr std::int64_t kStepsPerRound = 2000;
constexpr std::int64_t kBatchSize = 64;

Metrics step_metrics(const Batch& batch) {
  const double loss = 1.0 / static_cast<double>(batch.step() + 1 + session::get_world_rank());
  return {{"loss", loss}, {"accuracy", 1 - loss}};
}

class IdleOptimizer final : public Optimizer {
 public:
  void step() override {}
  [[nodiscard]] std::vector<double> learning_rates() const override { return rates_; }
  void set_learning_rates(const std::vector<double>& rates) override { rates_ = rates; }

 private:
  std::vector<double> rates_{0.01};
};

/// The least that a loop can do and still save when the session asks: it reduces and journals
/// nothing, so all that the Trainer does for its meters counts against it.
double time_plain_round(BatchStream& stream) {
  const Stopwatch watch;
  std::int64_t steps = 0;
  for (const Batch& batch : stream) {
    const Metrics metrics = step_metrics(batch);
    session::barrier();  // Stands for the exchange of gradients.
    if (session::should_checkpoint()) session::report(metrics, State{});
    if (++steps == kStepsPerRound) break;
  }
  return watch.seconds() / static_cast<double>(steps);
}

/// Ends a round of the Trainer's steps, and runs one of the plain loop before the next.
class Interleaver final : public Callback {
 public:
  Samples trainer_steps;
  Samples plain_steps;

  void on_train_step_end(Trainer& trainer) override {
    if (trainer.position().step % kStepsPerRound != 0) return;
    const double with_trainer = watch_.seconds() / kStepsPerRound;
    BatchStream stream = session::get_dataset_shard("plain")->batches(
        {.global_size = kBatchSize, .epochs = endless});
    const double plain = time_plain_round(stream);
    if (trainer.position().step > kWarmUpRounds * kStepsPerRound) {
      trainer_steps.push_back(with_trainer);
      plain_steps.push_back(plain);
    }
    watch_ = {};
  }

 private:
  Stopwatch watch_;
};

void measure() {
  IdleOptimizer optimizer;
  Trainer trainer{{.batches = {.global_size = kBatchSize},
                   .train_step =
                       [](const Batch& batch) {
                         Metrics metrics = step_metrics(batch);
                         session::barrier();
                         return metrics;
                       },
                   .windowed = {"loss"},
                   .window = 100}};
  trainer.add_optimizer("sgd", optimizer);
  const Interleaver& times = trainer.add_callback(Interleaver{});
  trainer.run();
  if (session::get_world_rank() != 0) return;

  fmt::print("\nTwo metrics, one with a window; {} ranks, {} rounds of {} steps\n",
             session::get_world_size(), kRounds, kStepsPerRound);
  print_heading("A step that does no work");
  print_row("the plain loop", times.plain_steps, kMicroseconds);
  print_row("the Trainer", times.trainer_steps, kMicroseconds);
  print_row("difference", by_round(times.trainer_steps, times.plain_steps, std::minus{}),
            kMicroseconds);
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) {
  using namespace baton::bench;
  if (argc != 2) {
    fmt::print(stderr, "usage: bench_trainer EMPTY_FOLDER\n");
    return 2;
  }
  baton::RunConfig config;
  config.storage = argv[1];
  const auto samples =
      baton::Dataset::range((kWarmUpRounds + kRounds) * kStepsPerRound * kBatchSize);
  config.datasets = {{"train", samples}, {"plain", samples}};
  return baton::fit(config, measure).exit_code();
}
