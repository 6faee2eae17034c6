// A Trainer whose step N has the loss N, for looking at its progress display. An epoch has 10 steps
// and an evaluation 4 batches. Its arguments are the storage folder, and then key=number:
//
//   epochs steps evaluate_every step_ms line_ms     0 epochs and steps: endless
//   stop_at=N     rank 0 gets SIGUSR1 in step N
//   fail_at=N     step N throws
//   warn_at=N     the last rank logs a warning of warn_lines lines in step N
//   hold_at=N     step N waits for the file "go" in the storage folder
//   hold_batch=N  so does batch N of an evaluation
//   odd=1         there are metrics with control characters

#include <baton/baton.hpp>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <thread>

#include "core/log.hpp"

namespace {

using namespace std::chrono_literals;
namespace session = baton::session;
using Options = std::map<std::string, std::int64_t>;

class IdleOptimizer final : public baton::Optimizer {
 public:
  void step() override {}
  [[nodiscard]] std::vector<double> learning_rates() const override { return rates_; }
  void set_learning_rates(const std::vector<double>& rates) override { rates_ = rates; }

 private:
  std::vector<double> rates_{0.01};
};

void hold(const std::filesystem::path& storage) {
  while (!std::filesystem::exists(storage / "go")) std::this_thread::sleep_for(5ms);
}

baton::Metrics take_step(std::int64_t step, Options& given, const std::filesystem::path& storage) {
  const int rank = session::get_world_rank();
  std::this_thread::sleep_for(given["step_ms"] * 1ms);
  if (step == given["stop_at"] && rank == 0) static_cast<void>(std::raise(SIGUSR1));
  if (step == given["fail_at"]) throw baton::Error{"the step failed"};
  if (step == given["warn_at"] && rank + 1 == session::get_world_size()) {
    std::string text;
    for (std::int64_t i = 0; i < given["warn_lines"]; ++i) text += "hot\n";
    baton::detail::log_message(baton::detail::LogLevel::warning, text);
  }
  if (step == given["hold_at"]) hold(storage);
  baton::Metrics metrics{{"loss", static_cast<double>(step)}, {"accuracy", 0.5}};
  if (given["odd"] != 0) metrics.set("a\x1b[2J\r{}", "b\n\xC2\x9B%s\x7F");
  return metrics;
}

void train(Options given, const std::filesystem::path& storage) {
  baton::TrainerOptions options;
  options.batches.global_size = 4;
  if (given["steps"] > 0) {
    options.batches.steps = given["steps"];
  } else {
    options.batches.epochs = given["epochs"] > 0 ? given["epochs"] : baton::endless;
  }
  options.train_step = [&](const baton::Batch& batch) {
    return take_step(batch.step() + 1, given, storage);
  };
  options.evaluate_step = [&, batches = 0](const baton::Batch& /*batch*/) mutable {
    std::this_thread::sleep_for(given["step_ms"] * 1ms);
    if (++batches == given["hold_batch"]) hold(storage);
    return baton::Metrics{{"accuracy", 0.75}};
  };
  options.evaluations = {{.dataset = "valid", .every_steps = given["evaluate_every"]}};

  IdleOptimizer optimizer;
  baton::Trainer trainer{options};
  trainer.add_optimizer("sgd", optimizer);
  if (given.contains("line_ms"))
    trainer.add_callback(baton::ProgressCallback{given["line_ms"] * 1ms});
  trainer.run();
}

}  // namespace

int main(int argc, char** argv) {
  Options options{{"epochs", 2}, {"warn_lines", 1}};
  for (const std::string word : std::span{argv + 2, argv + argc}) {
    options[word.substr(0, word.find('='))] = std::stoll(word.substr(word.find('=') + 1));
  }
  baton::RunConfig config;
  config.storage = argv[1];
  config.datasets = {{"train", baton::Dataset::range(40)}, {"valid", baton::Dataset::range(16)}};
  return baton::fit(config, [&] { train(options, config.storage); }).exit_code();
}
