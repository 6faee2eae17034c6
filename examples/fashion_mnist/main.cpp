// Data-parallel training on Fashion-MNIST. It runs alone or under mpirun, on any number of ranks.
// Kill it at any moment and run it again: it ends with the same weights, to the bit.

#include <baton/baton.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>

#include "adam.hpp"
#include "flags.hpp"
#include "network.hpp"

namespace session = baton::session;

namespace {

constexpr int kBatchSize = 128;  // Over all ranks.
constexpr int kMicroSize = 16;   // With --reproducible: the images that are always summed together.
constexpr int kHeldOut = 5000;   // Training images that only choose the best checkpoint.
constexpr std::size_t kMistakesShown = 4;
constexpr double kFirstRate = 2e-3;
constexpr double kRateDecay = 0.8;
constexpr double kLeastFactor = 0.01;

/// It does not depend on --epochs, so an extended run equals one that was longer from the start.
double rate_factor(std::int64_t epoch) {
  return std::max(std::pow(kRateDecay, epoch), kLeastFactor);
}

/// `part` is "train" or "t10k".
baton::Dataset open_images(const std::filesystem::path& folder, const std::string& part) {
  const auto open = [&](const std::string& name) {
    std::error_code ignored;  // `fit` explains a file that cannot be read.
    return baton::Dataset::open(folder / (exists(folder / name, ignored) ? name : name + ".gz"));
  };
  return baton::Dataset::zip({{"pixels", open(part + "-images-idx3-ubyte")},
                              {"label", open(part + "-labels-idx1-ubyte")}});
}

Images images_of(const baton::Batch& batch) {
  const Images images{batch.column<std::uint8_t>("pixels"), batch.column<std::uint8_t>("label")};
  if (std::ssize(images.pixels) != batch.size() * Network::kPixels ||
      std::ssize(images.labels) != batch.size() ||
      std::ranges::any_of(images.labels, [](int label) { return label >= Network::kClasses; })) {
    throw baton::Refusal{"--data must hold images of 28 by 28 pixels, with labels from 0 to 9"};
  }
  return images;
}

/// Sums the ranks' gradients, and gives the sum to Adam.
class DataParallel final : public baton::Optimizer {
 public:
  DataParallel(Network& network, bool reproducible)
      : network_(network), adam_(network.parameters().size()), reproducible_(reproducible) {}

  /// Returns the mean loss of this rank's part of a batch, or of one micro-batch.
  double backward(const baton::Batch& part) {
    const double loss = network_.backward(images_of(part), part.global_size());
    if (reproducible_ && part.size() > 0) sum_.add(part.micro_index(), network_.gradient());
    return loss;
  }

  void step() override {
    if (reproducible_) {
      sum_.all_reduce(network_.gradient());  // In an order that the number of ranks has no say in.
    } else {
      session::all_reduce(network_.gradient(), baton::Op::sum);
    }
    adam_.step(network_.parameters(), network_.gradient(), rate_);
  }

  baton::State state() override { return adam_.state(); }
  [[nodiscard]] std::vector<double> learning_rates() const override { return {rate_}; }
  void set_learning_rates(const std::vector<double>& rates) override { rate_ = rates[0]; }

 private:
  Network& network_;
  Adam adam_;
  double rate_ = kFirstRate;
  bool reproducible_;
  baton::ReproducibleSum<float> sum_;
};

/// Saves after each evaluation, with its accuracies as the checkpoint's metrics.
class SaveAfterEvaluation final : public baton::Callback {
  void on_evaluate_end(baton::Trainer& trainer) override {
    for (const char* key : {"epoch", "step", "valid/accuracy", "eval/accuracy"}) {
      if (trainer.logs().contains(key)) trainer.request_report({{key, trainer.logs().at(key)}});
    }
    trainer.request_checkpoint();
  }
};

/// A few held-out images that the network gets wrong, each beside one of the class that it chose.
baton::ImageTable mistakes_of(const Network& network) {
  const baton::BatchStream scan = session::get_dataset_shard("valid")->scan(500);
  const auto first = scan.begin();
  const Images images = images_of(*first);
  const auto picture = [&](std::size_t i) {
    return baton::Image{images.pixels.subspan(i * Network::kPixels, Network::kPixels), {28, 28}};
  };
  baton::ImageTable table{.columns = {"image", "mistaken for"}};
  const std::vector<std::uint8_t> guesses = network.classify(images);
  for (std::size_t i = 0; i < guesses.size() && table.rows.size() < kMistakesShown; ++i) {
    const auto other = std::ranges::find(images.labels, guesses[i]);
    if (guesses[i] == images.labels[i] || other == images.labels.end()) continue;
    table.rows.push_back({picture(i), picture(other - images.labels.begin())});
  }
  return table;
}

/// What each rank runs. The Trainer restores all of it if the trial has a checkpoint.
void train(const Flags& flags) {
  Network network(flags.seed);
  DataParallel optimizer(network, flags.reproducible);

  const bool is_victim =
      !session::get_checkpoint() && session::get_world_rank() + 1 == session::get_world_size();
  const auto train_step = [&](const baton::Batch& part) {
    if (is_victim && part.step() + 1 == flags.kill_at) static_cast<void>(std::raise(SIGKILL));
    return baton::Metrics{{"loss", optimizer.backward(part)}};
  };
  const auto evaluate_step = [&](const baton::Batch& part) {
    const auto correct = static_cast<double>(network.count_correct(images_of(part)));
    return baton::Metrics{{"accuracy", correct / static_cast<double>(part.size())}};
  };
  baton::Trainer trainer({
      .batches = {.global_size = kBatchSize,
                  .epochs = flags.epochs,
                  .micro_size = flags.reproducible ? kMicroSize : 0},
      .train_step = train_step,
      .evaluate_step = evaluate_step,
      .evaluations = {{.dataset = "valid",
                       .global_size = 500,
                       .every_steps = flags.checkpoint_every},
                      {.dataset = "eval", .global_size = 500}},
      .windowed = {"loss"},
  });
  for (int layer = 0; layer < Network::kLayers; ++layer) {
    trainer.add_component(fmt::format("layer{}", layer + 1), network.state_of(layer));
  }
  trainer.add_optimizer("adam", optimizer);

  trainer.add_callback(
      baton::LearningRateSchedule({.factor = rate_factor, .per = baton::Per::epoch}));
  trainer.add_callback(baton::StopOnNonFinite{});
  trainer.add_callback(baton::ReportCheckpointCallback(
      {.checkpoint_on = {}, .report_metrics_on = "train_batch_end"}));
  trainer.add_callback(baton::ImageTableCallback(
      {.predict = [&](baton::Trainer&) { return mistakes_of(network); }, .key = "valid/mistakes"}));
  trainer.add_callback(SaveAfterEvaluation{});
  trainer.run();
}

}  // namespace

int main(int argc, char** argv) {
  const Flags flags = parse_flags(argc, argv);

  baton::RunConfig config;
  config.storage = flags.storage;
  config.trial = flags.trial;
  config.seed = flags.seed;
  config.checkpoints = {.keep = 3, .metric = "valid/accuracy", .order = baton::Order::max};
  config.params = {{"batch_size", kBatchSize},
                   {"learning_rate", kFirstRate},
                   {"learning_rate_decay", kRateDecay},
                   {"reproducible", flags.reproducible},
                   {"epochs", flags.epochs}};
  config.may_change = {"epochs"};

  const baton::Dataset training_images = open_images(flags.data, "train");
  config.datasets["train"] = training_images.slice(0, -kHeldOut);
  config.datasets["valid"] = training_images.slice(-kHeldOut);
  config.datasets["eval"] = open_images(flags.data, "t10k");

  bool is_rank_zero = false;
  const baton::Result result = baton::fit(config, [&] {
    is_rank_zero = session::get_world_rank() == 0;
    train(flags);
  });

  if (is_rank_zero && result.status == baton::Status::finished && result.best_checkpoint) {
    fmt::print("best checkpoint: {} (valid/accuracy {:.4f})\n",
               result.best_checkpoint->path().string(),
               result.best_checkpoint->metrics().number("valid/accuracy"));
    std::fflush(stdout);
  }
  return result.exit_code();
}
