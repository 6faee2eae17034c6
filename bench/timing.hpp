#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <string_view>
#include <vector>

namespace baton::bench {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>{std::chrono::steady_clock::now() - start_}.count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// One measurement from each round.
using Samples = std::vector<double>;

/// Interpolates between neighbours. `samples` must not be empty.
inline double quantile(Samples samples, double fraction) {
  std::ranges::sort(samples);
  const double position = fraction * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  const std::size_t above = std::min(below + 1, samples.size() - 1);
  return samples[below] +
         (position - static_cast<double>(below)) * (samples[above] - samples[below]);
}

/// Combines two measurements round by round, so that a slow spell of the machine weighs on both.
template <typename Operation>
Samples by_round(const Samples& left, const Samples& right, Operation operation) {
  Samples result(left.size());
  std::ranges::transform(left, right, result.begin(), operation);
  return result;
}

struct Unit {
  std::string_view name;
  double scale;  ///< From seconds.
};
inline constexpr Unit kMilliseconds{"ms", 1e3};
inline constexpr Unit kMicroseconds{"us", 1e6};
inline constexpr Unit kRatio{"x", 1};

inline void print_heading(std::string_view title) {
  fmt::print("\n{:<44}{:>9}   {:>20}{:>20}\n", title, "median", "quartiles", "range");
}

inline void print_row(std::string_view label, const Samples& samples, Unit unit) {
  const auto at = [&](double fraction) { return quantile(samples, fraction) * unit.scale; };
  fmt::print("  {:<42}{:9.2f} {:<2}{:>20}{:>20}\n", label, at(0.5), unit.name,
             fmt::format("{:.2f} - {:.2f}", at(0.25), at(0.75)),
             fmt::format("{:.2f} - {:.2f}", at(0), at(1)));
}

}  // namespace baton::bench
