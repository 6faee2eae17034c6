#include "adam.hpp"

#include <cmath>

namespace {

constexpr float kBeta1 = 0.9F;
constexpr float kBeta2 = 0.999F;
constexpr float kEpsilon = 1e-8F;

// A dead unit's gradient is zero, so its averages would decay into subnormal numbers, on which many
// processors are far slower. Adding this keeps them normal, and is too small to matter otherwise.
constexpr float kFloor = 1e-15F;

}  // namespace

baton::State Adam::state() {
  baton::State state;
  state.replicated("steps", steps_);
  state.replicated("mean", mean_);
  state.replicated("mean_square", mean_square_);
  return state;
}

void Adam::step(std::span<float> parameters, std::span<const float> gradient,
                double learning_rate) {
  ++steps_;
  // Both averages start at zero, which these undo.
  const auto rate = static_cast<float>(learning_rate / (1 - std::pow(kBeta1, steps_)));
  const auto scale = static_cast<float>(1 / (1 - std::pow(kBeta2, steps_)));

  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const float slope = gradient[i] + kFloor;
    mean_[i] = kBeta1 * mean_[i] + (1 - kBeta1) * slope;
    mean_square_[i] = kBeta2 * mean_square_[i] + (1 - kBeta2) * slope * slope;
    parameters[i] -= rate * mean_[i] / (std::sqrt(scale * mean_square_[i]) + kEpsilon);
  }
}
