// The shape of language-model training: a token file, a step limit, gradient accumulation, and
// optimizer state that is sharded over the ranks. Run it again, on any number of ranks, to go on.

#include <baton/baton.hpp>

#include <fmt/format.h>

#include <Eigen/Core>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <span>
#include <string_view>
#include <vector>

namespace session = baton::session;

namespace {

constexpr int kVocabulary = 256;  // A token is a byte, so any file is a token file.
constexpr int kContext = 3;
constexpr int kWeights = kContext * kVocabulary * kVocabulary;
constexpr int kTargets = 64;    // In a sequence, which has one token more.
constexpr int kBatchSize = 32;  // Sequences in a step, over all ranks.
constexpr int kMicroSize = 4;   // Sequences that a rank works on at once.
constexpr int kStepsBetweenSaves = 50;
constexpr float kLearningRate = 0.02F;

/// Each of the last few tokens picks a row of weights, and their sum is the next token's logits.
struct Model {
  using Row = Eigen::Array<float, kVocabulary, 1>;

  /// Adds to the gradient, and returns the sum of the losses.
  double accumulate(std::span<const std::uint8_t> sequences, float scale) {
    double loss = 0;
    for (std::size_t at = 0; at < sequences.size(); ++at) {
      const std::size_t context = std::min<std::size_t>(at % (kTargets + 1), kContext);
      if (context == 0) continue;
      const auto row = [&](std::vector<float>& table, std::size_t back) {
        return Row::Map(&table[((back * kVocabulary) + sequences[at - back - 1]) * kVocabulary]);
      };
      Row logits = Row::Zero();
      for (std::size_t back = 0; back < context; ++back) logits += row(weights, back);
      Row chances = (logits - logits.maxCoeff()).exp();
      chances /= chances.sum();
      loss -= std::log(chances[sequences[at]]);
      chances[sequences[at]] -= 1;
      for (std::size_t back = 0; back < context; ++back) row(gradient, back) += scale * chances;
    }
    return loss;
  }

  std::vector<float> weights = std::vector<float>(kWeights);
  std::vector<float> gradient = std::vector<float>(kWeights);
};

/// Each rank keeps Adam's averages for one slice of the weights, and updates only that slice.
class ShardedAdam {
 public:
  void add_to(baton::State& state) {
    state.sharded("adam/mean", mean_, {.offset = begin_, .total = kWeights});
    state.sharded("adam/square", square_, {.offset = begin_, .total = kWeights});
  }

  /// Collective. `number` counts from 1.
  void step(Model& model, std::int64_t number) {
    const auto mean_bias = static_cast<float>(1 - std::pow(0.9, number));
    const auto square_bias = static_cast<float>(1 - std::pow(0.99, number));
    const std::span slice = std::span{model.weights}.subspan(begin_, mean_.size());
    for (std::size_t i = 0; i < slice.size(); ++i) {
      const float slope = model.gradient[begin_ + i];
      mean_[i] += 0.1F * (slope - mean_[i]);
      square_[i] += 0.01F * ((slope * slope) - square_[i]);
      slice[i] -=
          kLearningRate * mean_[i] / mean_bias / (std::sqrt(square_[i] / square_bias) + 1e-6F);
    }
    std::ranges::copy(session::all_gather(slice), model.weights.begin());
  }

 private:
  static std::size_t start_of(int rank) {
    return static_cast<std::size_t>(std::int64_t{kWeights} * rank / session::get_world_size());
  }

  std::size_t begin_ = start_of(session::get_world_rank());
  std::vector<float> mean_ = std::vector<float>(start_of(session::get_world_rank() + 1) - begin_);
  std::vector<float> square_ = mean_;
};

void train(std::int64_t steps) {
  Model model;
  ShardedAdam adam;
  baton::State state;
  state.replicated("model/weights", model.weights, {kContext, kVocabulary, kVocabulary});
  adam.add_to(state);
  if (const auto checkpoint = session::get_checkpoint()) checkpoint->restore(state);
  baton::CopyFence fence;
  session::protect(state, fence);

  const baton::BatchOptions options{
      .global_size = kBatchSize, .steps = steps, .micro_size = kMicroSize};
  for (const baton::Batch& batch : session::get_dataset_shard()->batches(options)) {
    // With fewer ranks, each has more micro-batches, and the step stays the same.
    const float scale = 1 / static_cast<float>(batch.global_size() * kTargets);
    double loss = 0;
    std::ranges::fill(model.gradient, 0.0F);
    for (const baton::Batch& micro : batch.micro_batches()) {
      loss += scale * model.accumulate(micro.column<std::uint8_t>("data"), scale);
    }
    session::all_reduce(model.gradient, baton::Op::sum);
    const std::int64_t done = batch.step() + 1;
    fence.wait();
    adam.step(model, done);

    const baton::Metrics metrics{{"train/loss", baton::sum(loss)}};
    if (done % kStepsBetweenSaves == 0 || done == steps || session::should_checkpoint()) {
      const double total = session::report(metrics, state).number("train/loss");
      if (session::get_world_rank() == 0) fmt::print("step {}  train/loss {:.4f}\n", done, total);
      std::fflush(stdout);
    } else {
      session::report(metrics);
    }
  }
}

/// Zero unless all of the text is a number.
std::int64_t whole_number(const std::string& text) {
  std::int64_t value = 0;
  const char* const end = text.data() + text.size();
  return std::from_chars(text.data(), end, value).ptr == end ? value : 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::int64_t steps = argc == 3 ? whole_number(argv[2]) : 0;
  if (steps < 1) {
    fmt::print(stderr, "usage: baton-language-model FILE STEPS\n");
    return 2;
  }
  baton::RunConfig config;
  config.checkpoints = {.keep = 2};
  config.params = {{"learning_rate", kLearningRate}};
  config.datasets["train"] = baton::Dataset::tokens(
      argv[1],
      {.type = baton::ElementType::uint8, .sequence_length = kTargets + 1, .stride = kTargets});
  return baton::fit(config, [steps] { train(steps); }).exit_code();
}
