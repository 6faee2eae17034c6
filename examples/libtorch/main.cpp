// A LibTorch network learns to tell two spirals apart, on any number of ranks. Kill it and run it
// again: it ends with the same weights, bit for bit.

#include <baton/baton.hpp>
#include <baton/torch.hpp>

#include <torch/nn/modules/linear.h>

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace session = baton::session;

namespace {

constexpr std::int64_t kSamples = 2000;

struct Network : torch::nn::Module {
  torch::nn::Linear input = register_module("input", torch::nn::Linear(2, 64));
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(64, 64));
  torch::nn::Linear output = register_module("output", torch::nn::Linear(64, 2));

  torch::Tensor forward(const torch::Tensor& points) {
    const torch::Tensor features = hidden(input(points).relu()).relu();
    return output(torch::dropout(features, 0.1, is_training()));
  }
};

/// Even samples lie on one spiral, and odd ones on the other.
torch::Tensor points_of(const torch::Tensor& samples) {
  const torch::Tensor radius = 0.2 + (samples * (2.0 / kSamples));
  const torch::Tensor angle = (4 * radius) + (M_PI * (samples % 2));
  return torch::stack({radius * angle.cos(), radius * angle.sin()}, 1);
}

void sum_gradients(const Network& network) {
  for (const torch::Tensor& parameter : network.parameters()) {
    const torch::Tensor& gradient = parameter.grad();
    session::all_reduce(std::span(gradient.data_ptr<float>(), gradient.numel()), baton::Op::sum);
  }
}

void train() {
  torch::manual_seed(0);  // The ranks start with the same weights,
  Network network;
  torch::manual_seed(1 + session::get_world_rank());  // and each drops units of its own.
  torch::optim::AdamW optimizer{network.parameters(), torch::optim::AdamWOptions{0.01}};

  baton::State state;
  baton::libtorch::add_module(state, "model", network);
  baton::libtorch::add_optimizer(state, "optimizer", optimizer);
  baton::libtorch::add_generator(state, "random");
  if (const auto checkpoint = session::get_checkpoint()) checkpoint->restore(state);
  baton::CopyFence fence;
  session::protect(state, fence);

  baton::DatasetShard* shard = session::get_dataset_shard("train");
  for (const baton::Batch& batch : shard->batches({.global_size = 100, .epochs = 30})) {
    const torch::Tensor samples =
        torch::tensor(std::vector(batch.indices().begin(), batch.indices().end()), torch::kLong);
    const torch::Tensor loss = torch::cross_entropy_loss(network.forward(points_of(samples)),
                                                         samples % 2, {}, at::Reduction::Sum);
    optimizer.zero_grad();
    (loss / batch.global_size()).backward();
    sum_gradients(network);
    fence.wait();
    optimizer.step();

    torch::optim::OptimizerOptions& options = optimizer.param_groups()[0].options();
    if (batch.ends_epoch()) options.set_lr(0.95 * options.get_lr());

    const double mean = loss.item<double>() / static_cast<double>(batch.size());
    const baton::Metrics metrics{{"loss", baton::mean(mean, batch.size())}};
    if (batch.ends_epoch() || session::should_checkpoint()) {
      session::report(metrics, state);
    } else {
      session::report(metrics);
    }
  }
}

}  // namespace

int main() {
  baton::RunConfig config;
  config.checkpoints = {.keep = 2, .metric = "loss", .order = baton::Order::min};
  config.datasets["train"] = baton::Dataset::range(kSamples);
  return baton::fit(config, train).exit_code();
}
