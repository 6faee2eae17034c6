// A Trainer with large arrays, for the tests of recovery. Its arguments are key=value:
//
//   storage trial
//   at=N where=W   rank 1 dies in step N, once: in the step, the update or the evaluation after it
//   do=throw       it throws instead
//   hook=H         a callback has an on_save that `watches`, or `copies` the weights into the state

#include <baton/baton.hpp>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "support/options.hpp"

namespace {

namespace session = baton::session;
using baton::testing::Options;
using Numbers = std::vector<std::uint64_t>;

class Model final : public baton::Optimizer {
 public:
  void step() override {
    session::all_reduce(gradient, baton::Op::sum);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      if (i == weights.size() / 2) maybe_die("update");
      weights[i] = (weights[i] * 31) + gradient[0] + i;
    }
  }
  [[nodiscard]] std::vector<double> learning_rates() const override { return {0.1}; }
  void set_learning_rates(const std::vector<double>& /*rates*/) override {}

  Numbers weights = Numbers(100'000);
  Numbers statistics = Numbers(10'000);  ///< The forward pass changes one, which no sample sees.
  Numbers gradient{0};
  std::function<void(const std::string&)> maybe_die;
};

class SaveHook final : public baton::Callback {
 public:
  explicit SaveHook(std::function<void()> hook) : hook_(std::move(hook)) {}

 private:
  void on_save(baton::Trainer& /*trainer*/) override { hook_(); }

  std::function<void()> hook_;
};

void train(const Options& options) {
  Model model;
  std::mt19937 noise{static_cast<unsigned>(session::get_world_rank())};
  std::int64_t step = 0;
  model.maybe_die = [&](const std::string& where) {
    if (step != options.whole("at") || where != options.text("where") ||
        session::get_world_rank() != 1 || !create_directory(session::get_trial_dir() / "acted")) {
      return;
    }
    if (options.text("do") == "throw") throw baton::Error{"the step failed"};
    static_cast<void>(std::raise(SIGKILL));
  };
  const auto train_step = [&](const baton::Batch& batch) {
    step = batch.step() + 1;
    if (session::get_world_rank() == 1)
      std::ofstream{session::get_trial_dir() / "steps", std::ios::app} << '.';
    model.statistics[17] += model.weights[0] + 1;
    model.maybe_die("step");
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
    const auto sum = std::reduce(batch.indices().begin(), batch.indices().end());
    model.gradient = {static_cast<std::uint64_t>(sum) + noise()};
    return baton::Metrics{{"loss", static_cast<double>(model.statistics[17] % 1000)}};
  };
  const auto evaluate_step = [&](const baton::Batch& /*batch*/) {
    model.maybe_die("evaluation");
    return baton::Metrics{{"score", static_cast<double>(model.weights[1] % 1000)}};
  };
  baton::Trainer trainer{{.batches = {.global_size = 4, .epochs = 2},
                          .train_step = train_step,
                          .evaluate_step = evaluate_step,
                          .evaluations = {{.dataset = "valid"}}}};

  Numbers copy = model.weights;
  const bool copies = options.text("hook") == "copies";
  baton::State state;
  state.replicated("weights", copies ? copy : model.weights);
  state.replicated("statistics", model.statistics).per_rank("noise", noise);
  trainer.add_component("net", state);
  trainer.add_optimizer("sgd", model);
  if (options.has("hook")) trainer.add_callback(SaveHook{[&] { copy = model.weights; }});
  if (const auto checkpoint = session::get_checkpoint(); checkpoint && copies)
    checkpoint->restore(baton::State{}.replicated("model/net/weights", model.weights));
  trainer.run();
}

}  // namespace

int main(int argc, char** argv) {
  const Options options{argc, argv};
  baton::RunConfig config;
  config.storage = options.text("storage");
  config.experiment = "test";
  config.trial = options.text("trial");
  config.datasets = {{"train", baton::Dataset::range(40)}, {"valid", baton::Dataset::range(8)}};
  return baton::fit(config, [&] { train(options); }).exit_code();
}
