#pragma once

#include <baton/state.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

/// The Adam optimizer (Kingma and Ba, 2015), over one array of `size` parameters.
class Adam {
 public:
  explicit Adam(std::size_t size) : mean_(size), mean_square_(size) {}

  /// Names all that the next step depends on, under "optimizer/". This must outlive `state`.
  void add_to(baton::State& state);

  void step(std::span<float> parameters, std::span<const float> gradient, double learning_rate);

 private:
  std::int64_t steps_ = 0;
  std::vector<float> mean_;
  std::vector<float> mean_square_;
};
