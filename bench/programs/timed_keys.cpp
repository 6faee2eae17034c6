// For each number of keys among its arguments, prints the seconds that it takes to fill a Metrics
// with that many, in no order, and to report it.

#include <baton/baton.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "timing.hpp"

namespace baton::bench {
namespace {

double time_report(int count) {
  std::vector<std::string> keys;
  keys.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) keys.push_back(fmt::format("layer{}/norm{}", i / 10, i % 10));
  std::ranges::shuffle(keys, std::mt19937{1});
  session::barrier();

  const Stopwatch watch;
  Metrics metrics;
  for (const std::string& key : keys) metrics.set(key, mean(0.5));
  session::report(metrics);
  return watch.seconds();
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) {
  const auto train = [&] {
    for (const char* count : std::span{argv + 1, argv + argc}) {
      const double seconds = baton::bench::time_report(std::stoi(count));
      if (baton::session::get_world_rank() == 0) fmt::print("{}\n", seconds);
    }
  };
  return baton::fit({.trackers = {}}, train).exit_code();
}
