// The program that introduces Baton, with the least model that makes it run: it learns the mean of
// its samples.

#include <baton/baton.hpp>

#include <algorithm>
#include <span>
#include <vector>

namespace session = baton::session;

namespace {

double backward(const std::vector<float>& weights, std::span<const float> samples,
                std::vector<float>& gradient) {
  std::ranges::fill(gradient, 0);
  double loss = 0;
  for (const float sample : samples) {
    gradient[0] += weights[0] - sample;
    loss += (weights[0] - sample) * (weights[0] - sample);
  }
  return loss / static_cast<double>(samples.size());
}

void descend(std::vector<float>& weights, const std::vector<float>& gradient, std::int64_t count) {
  weights[0] -= 0.25F * gradient[0] / static_cast<float>(count);
}

double evaluate(const std::vector<float>& weights) { return (weights[0] - 3) * (weights[0] - 3); }

}  // namespace

int main() {
  baton::RunConfig config;
  config.experiment = "fashion";
  config.checkpoints = {.keep = 3, .metric = "eval/loss", .order = baton::Order::min};
  config.datasets["train"] = baton::Dataset::open("train.h5");

  const baton::Result result = baton::fit(config, [] {
    std::vector<float> weights(784 * 10), gradient(weights.size());
    baton::State state;
    state.replicated("model/weights", weights, {784, 10});
    if (const auto checkpoint = session::get_checkpoint()) checkpoint->restore(state);

    baton::DatasetShard* train = session::get_dataset_shard("train");
    for (const baton::Batch& batch : train->batches({.global_size = 128, .epochs = 10})) {
      const double loss = backward(weights, batch.column<float>("x"), gradient);
      session::all_reduce(std::span{gradient}, baton::Op::sum);
      descend(weights, gradient, batch.global_size());

      baton::Metrics metrics{{"train/loss", baton::mean(loss, batch.size())}};
      if (batch.ends_epoch()) metrics.set("eval/loss", evaluate(weights));
      if (batch.ends_epoch() || session::should_checkpoint())
        session::report(metrics, state);
      else
        session::report(metrics);
    }
  });
  return result.exit_code();
}
