// What a ReproducibleSum costs, beside adding the same terms in place and calling all_reduce.

#include <baton/baton.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "timing.hpp"

namespace baton::bench {
namespace {

constexpr std::size_t kElements = std::size_t{4} << 20;
constexpr int kTerms = 8;
constexpr int kRounds = 21;

void measure() {
  const int first = kTerms * session::get_world_rank() / session::get_world_size();
  const int end = kTerms * (session::get_world_rank() + 1) / session::get_world_size();
  const std::vector<float> term(kElements, 0.1F);
  std::vector<float> total(kElements);
  ReproducibleSum<float> sum;

  Samples plain;
  Samples reproducible;
  const auto time = [](Samples& samples, const std::function<void()>& work) {
    session::barrier();
    const Stopwatch watch;
    work();
    samples.push_back(watch.seconds());
  };
  for (int round = 0; round < kRounds; ++round) {
    time(plain, [&] {
      std::ranges::fill(total, 0.0F);
      for (int i = first; i < end; ++i)
        std::ranges::transform(total, term, total.begin(), std::plus{});
      session::all_reduce(total, Op::sum);
    });
    time(reproducible, [&] {
      for (int i = first; i < end; ++i) sum.add(i, term);
      sum.all_reduce(total);
    });
  }
  if (session::get_world_rank() != 0) return;
  print_heading(fmt::format("{} terms of 16 MiB on {} ranks", kTerms, session::get_world_size()));
  print_row("added in place, then all_reduce", plain, kMilliseconds);
  print_row("ReproducibleSum", reproducible, kMilliseconds);
  print_row("ratio", by_round(reproducible, plain, std::divides{}), kRatio);
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: bench_reproducible_sum EMPTY_FOLDER\n");
    return 2;
  }
  return baton::fit({.storage = argv[1]}, baton::bench::measure).exit_code();
}
