// A job for the tests of trackers. Report N of attempt A has
// train_loss = 1 / N, "iteration_was" = N and "attempt" = A, and every tenth has eval_accuracy =
// N / 1000. Its arguments are key=value:
//
//   storage trial steps (200) save_every (100) step_ms
//   attempt=A       what it reports as its attempt (1); "only_in_A" is reported too
//   lr=X            a param that may change; the others are model/layers and optimizer
//   kill_at=N       SIGKILL after report N, once the last checkpoint is durable
//   throw_at=N      an exception after report N
//   pause_at=N gate=P   after report N, waits until the file P exists
//   odd=1           reports 2 to 4 also have NaN, infinities, text, a boolean and awkward keys
//   wide=N          report 5 also has N metrics "wide/I" = I
//   images=N        every Nth report has the image "sample" (RGB, 8 wide and 6 high) and the table
//                   "predictions" (truth and reconstruction, 3 rows). See `image_for`
//   trackers=A,B    those that it adds to TensorBoard
//   live=1 run_name uri upload=1 project entity step_metric offline=1 workspace offline_folder
//                   options of the built-in trackers

#include <baton/baton.hpp>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/options.hpp"

namespace {

namespace session = baton::session;
using baton::testing::Options;

baton::Metrics metrics_for(const Options& options, std::int64_t iteration) {
  const auto n = static_cast<double>(iteration);
  const std::int64_t attempt = options.whole("attempt", 1);
  baton::Metrics metrics{{"train_loss", 1 / n},
                         {"iteration_was", iteration},
                         {"attempt", attempt},
                         {"only_in_" + std::to_string(attempt), 1}};
  if (iteration % 10 == 0) metrics.set("eval_accuracy", n / 1000);
  if (options.has("odd") && iteration >= 2 && iteration <= 4) {
    using Limits = std::numeric_limits<double>;
    metrics.set("odd", baton::Metrics{{"nan", Limits::quiet_NaN()},
                                      {"plus", Limits::infinity()},
                                      {"minus", -Limits::infinity()},
                                      {"flag", true},
                                      {"text", "<b>*phase*</b> " + std::to_string(iteration)}});
    for (const std::string key : {"acc@1", "acc#1", "f1[macro]", "/lead", "a//b", "a/../b", "größe",
                                  "_step", "iteration"}) {
      metrics.set(key, n);
    }
    metrics.set(std::string(300, 'k'), n);
  }
  for (std::int64_t i = 0; iteration == 5 && i < options.whole("wide"); ++i) {
    metrics.set("wide/" + std::to_string(i), i);
  }
  return metrics;
}

/// Its bytes count up from `first`, modulo 256.
baton::Image image_for(std::int64_t first) {
  std::vector<std::uint8_t> pixels(std::size_t{6} * 8 * 3);
  for (std::uint8_t& pixel : pixels) pixel = static_cast<std::uint8_t>(first++);
  return {pixels, {6, 8, 3}};
}

void log_images(std::int64_t iteration) {
  session::log_image("sample", image_for(iteration));
  baton::ImageTable table{.columns = {"truth", "reconstruction"}};
  for (int row = 0; row < 3; ++row)
    table.rows.push_back({image_for(row), image_for(iteration + row)});
  session::log_table("predictions", table);
}

void after_report(const Options& options, std::int64_t iteration) {
  std::this_thread::sleep_for(std::chrono::milliseconds{options.whole("step_ms")});
  while (iteration == options.whole("pause_at") && !std::filesystem::exists(options.text("gate"))) {
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
  }
  if (iteration == options.whole("throw_at")) throw std::runtime_error("the loss exploded");
  if (iteration == options.whole("kill_at")) {
    session::wait_for_checkpoint();
    static_cast<void>(std::raise(SIGKILL));
  }
}

void train(const Options& options) {
  std::int64_t iteration = 0;
  baton::State state;
  state.replicated("model/iteration", iteration);
  if (const auto checkpoint = session::get_checkpoint()) checkpoint->restore(state);

  while (iteration < options.whole("steps", 200)) {
    const baton::Metrics metrics = metrics_for(options, ++iteration);
    if (const auto every = options.whole("images"); every > 0 && iteration % every == 0) {
      log_images(iteration);
    }
    if (iteration % options.whole("save_every", 100) == 0 || session::should_checkpoint()) {
      session::report(metrics, state);
    } else {
      session::report(metrics);
    }
    after_report(options, iteration);
  }
}

baton::RunConfig configure(const Options& options) {
  baton::RunConfig config{
      .storage = options.text("storage"), .experiment = "test", .trial = options.text("trial")};
  config.checkpoints = {.metric = "train_loss", .order = baton::Order::min};
  config.params = {{"lr", options.real("lr", 0.1)}, {"model/layers", 3}, {"optimizer", "adam"}};
  config.may_change = {"lr"};

  const bool live = options.has("live");
  const std::string run_name = options.text("run_name");
  const std::string chosen = options.text("trackers");
  if (chosen.find("mlflow") != std::string::npos) {
    config.trackers.push_back(
        baton::trackers::mlflow({.uri = options.text("uri"),
                                 .run_name = run_name,
                                 .upload_best_checkpoint = options.has("upload"),
                                 .live = live}));
  }
  if (chosen.find("wandb") != std::string::npos) {
    config.trackers.push_back(baton::trackers::wandb({.project = options.text("project"),
                                                      .entity = options.text("entity"),
                                                      .run_name = run_name,
                                                      .step_metric = options.text("step_metric"),
                                                      .offline = options.has("offline"),
                                                      .live = live}));
  }
  if (chosen.find("comet") != std::string::npos) {
    config.trackers.push_back(
        baton::trackers::comet({.project = options.text("project"),
                                .workspace = options.text("workspace"),
                                .run_name = run_name,
                                .offline_folder = options.text("offline_folder"),
                                .live = live}));
  }
  return config;
}

}  // namespace

int main(int argc, char** argv) {
  const Options options{argc, argv};
  return baton::fit(configure(options), [&] { train(options); }).exit_code();
}
