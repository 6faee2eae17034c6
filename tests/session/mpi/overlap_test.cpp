// Saves whose copy overlaps the next step.

#include <stdexcept>

#include "support/mpi.hpp"

namespace baton::testing {
namespace {

using OverlappedSaves = FitTest;

/// 40 MiB that ranks split, and a slice and a counter each. All hold `value`.
struct Uniform {
  explicit Uniform(int value) { set(value); }
  bool operator==(const Uniform&) const = default;

  void set(int value) {
    std::ranges::fill(weights, value);
    std::ranges::fill(slice, value + rank());
    std::ranges::fill(small, value);
  }

  State state() {
    State state;
    state.replicated("weights", weights).per_rank("small", small);
    state.sharded("slice", slice,
                  {.offset = rank() * slice.size(), .total = world_size() * slice.size()});
    return state;
  }

  std::vector<int> weights = std::vector<int>(10 << 20);
  std::vector<int> slice = std::vector<int>(50'000);
  std::vector<int> small = std::vector<int>(16'000);
};

void expect_uniform(int value) {
  Uniform restored{0};
  session::get_checkpoint().value().restore(restored.state());
  EXPECT_TRUE(restored == Uniform{value});
}

TEST_F(OverlappedSaves, HoldTheValuesOfTheirReport) {
  finish([] {
    Uniform model{1};
    CopyFence fence;
    session::report({}, model.state(), fence);
    fence.wait();
    model.set(2);
    session::report({}, model.state(), fence);
    std::ranges::fill(model.small, -1);  // Under 64 KiB, so it needs no fence.
    fence.wait();
    model.set(3);
  });
  finish([] { expect_uniform(2); });
}

TEST_F(OverlappedSaves, AreWholeIfTrainThrowsAndFreesTheArrays) {
  const Result result = fit(config, [] {
    Uniform model{5};
    CopyFence fence;
    session::report({}, model.state(), fence);
    throw std::runtime_error("on purpose");
  });
  EXPECT_EQ(result.status, Status::failed);
  finish([] { expect_uniform(5); });
}

TEST_F(OverlappedSaves, NeedNoFenceToBecomeDurableAndItMayOutliveTheRun) {
  CopyFence fence;
  finish([&] {
    Uniform model{7};
    session::report({}, model.state(), fence);
    session::wait_for_checkpoint();
  });
  fence.wait();
  finish([] { expect_uniform(7); });
}

TEST_F(OverlappedSaves, TheTrainerFencesBeforeItsOptimizerSteps) {
  struct Adder final : Optimizer {
    explicit Adder(Uniform& changed) : model(changed) {}
    void step() override { model.set(model.weights[0] + 1); }
    [[nodiscard]] std::vector<double> learning_rates() const override { return {1}; }
    void set_learning_rates(const std::vector<double>& /*rates*/) override {}
    Uniform& model;
  };
  config.datasets["train"] = Dataset::range(4);
  const Result result = finish([] {
    Uniform model{0};
    Adder adder{model};
    Trainer trainer{{.batches = {.global_size = 4, .epochs = 3},
                     .train_step = [](const Batch&) { return Metrics{}; },
                     .overlap_copy = true}};
    trainer.add_component("all", State{}.replicated("weights", model.weights));
    trainer.add_optimizer("adder", adder);
    trainer.run();
  });
  EXPECT_EQ(result.best_checkpoints.size(), 3);
  for (const Checkpoint& checkpoint : result.best_checkpoints) {
    std::vector<int> weights;
    checkpoint.restore(State{}.replicated("model/all/weights", weights));
    EXPECT_EQ(std::ranges::count(weights, checkpoint.iteration()), 10 << 20);
  }
}

}  // namespace
}  // namespace baton::testing
