// Data-parallel training on Fashion-MNIST. It runs alone or under mpirun, on any number of ranks.
// Kill it at any moment and run it again: it ends with the same weights, to the bit.

#include <baton/baton.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "adam.hpp"
#include "flags.hpp"
#include "network.hpp"

namespace session = baton::session;

namespace {

constexpr int kBatchSize = 128;  // Over all ranks.
constexpr int kMicroSize = 16;   // With --reproducible: the images that are always summed together.
constexpr int kHeldOut = 5000;   // Training images that only choose the best checkpoint.
constexpr double kFirstRate = 2e-3;
constexpr double kRateDecay = 0.8;
constexpr double kLeastRate = 2e-5;

/// It does not depend on --epochs, so an extended run equals one that was longer from the start.
double learning_rate(std::int64_t epoch) {
  return std::max(kFirstRate * std::pow(kRateDecay, epoch), kLeastRate);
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

/// Sets the network's gradient to that of the whole batch, and returns this rank's mean loss.
double backward(Network& network, const baton::Batch& batch) {
  const double loss = network.backward(images_of(batch), batch.global_size());
  session::all_reduce(network.gradient(), baton::Op::sum);
  return loss;
}

/// The same, but every addition is made in an order that the number of ranks has no say in.
double backward(Network& network, const baton::Batch& batch, baton::ReproducibleSum<float>& sum) {
  double loss = 0;
  for (const baton::Batch& micro : batch.micro_batches()) {
    const double share = static_cast<double>(micro.size()) / static_cast<double>(batch.size());
    loss += share * network.backward(images_of(micro), batch.global_size());
    sum.add(micro.micro_index(), network.gradient());
  }
  sum.all_reduce(network.gradient());
  return loss;
}

/// Each rank scores its own part of the dataset, and `report` combines the parts.
baton::Reduced accuracy(const Network& network, std::string_view dataset) {
  double correct = 0;
  double seen = 0;
  for (const baton::Batch& batch : session::get_dataset_shard(dataset)->scan(500)) {
    correct += static_cast<double>(network.count_correct(images_of(batch)));
    seen += static_cast<double>(batch.size());
  }
  return baton::mean(correct / seen, seen);
}

void show_progress(const baton::Batch& batch, int epochs, const baton::Metrics& metrics) {
  if (session::get_world_rank() != 0) return;
  fmt::print("epoch {:2}/{}  train/loss {:.4f}  valid/accuracy {:.4f}  eval/accuracy {:.4f}\n",
             batch.epoch() + 1, epochs, metrics.number("train/loss"),
             metrics.number("valid/accuracy"), metrics.number("eval/accuracy"));
  std::fflush(stdout);
}

/// What each rank runs.
void train(const Flags& flags) {
  Network network(flags.seed);
  Adam adam(network.parameters().size());

  baton::State state;
  network.add_to(state);
  adam.add_to(state);
  if (const auto checkpoint = session::get_checkpoint()) checkpoint->restore(state);

  // After a resume, this starts at the batch that follows the checkpoint.
  baton::DatasetShard* shard = session::get_dataset_shard("train");
  baton::ReproducibleSum<float> sum;
  for (const auto& batch : shard->batches({.global_size = kBatchSize,
                                           .epochs = flags.epochs,
                                           .micro_size = flags.reproducible ? kMicroSize : 0})) {
    const double loss =
        flags.reproducible ? backward(network, batch, sum) : backward(network, batch);
    adam.step(network.parameters(), network.gradient(), learning_rate(batch.epoch()));

    baton::Metrics metrics{{"train/loss", baton::mean(loss, static_cast<double>(batch.size()))}};
    const bool is_due = (batch.step() + 1) % flags.checkpoint_every == 0;
    if (is_due || batch.ends_epoch() || session::should_checkpoint()) {
      metrics.set("valid/accuracy", accuracy(network, "valid"));
      if (batch.ends_epoch()) metrics.set("eval/accuracy", accuracy(network, "test"));
      metrics = session::report(metrics, state);
    } else {
      session::report(metrics);
    }
    if (batch.ends_epoch()) show_progress(batch, flags.epochs, metrics);
  }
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
  config.datasets["test"] = open_images(flags.data, "t10k");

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
