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

  /// What it needs at a resume. It must outlive the State.
  baton::State state();

  void step(std::span<float> parameters, std::span<const float> gradient, double learning_rate);

 private:
  std::int64_t steps_ = 0;
  std::vector<float> mean_;
  std::vector<float> mean_square_;
};
