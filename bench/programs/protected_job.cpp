// Trains for ever in steps of 20 ms of CPU time, of which the last is the update. It announces each
// rank's first step, and every step of rank 0.
//
//   bench_protected_job MEBIBYTES bare|protected|saving
//
// `saving` has no recovery points, and a checkpoint every 50 steps.

#include <baton/baton.hpp>

#include <fmt/core.h>

#include <array>
#include <ctime>
#include <string>
#include <vector>

#include "events.hpp"

namespace baton::bench {
namespace {

void compute(double seconds) {
  const auto used = [] {
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
  };
  for (const double end = used() + seconds; used() < end;) continue;
}

void train(std::size_t mebibytes, const std::string& mode) {
  constexpr std::size_t kArrays = 64;
  std::vector<std::vector<float>> arrays(kArrays);
  std::int64_t step = 0;
  State state;
  for (std::size_t i = 0; i < kArrays; ++i) {
    arrays[i].resize((mebibytes << 20) / kArrays / sizeof(float), static_cast<float>(i));
    state.replicated(fmt::format("array{}", i), arrays[i]);
  }
  state.replicated("step", step);
  if (const auto checkpoint = session::get_checkpoint()) checkpoint->restore(state);
  CopyFence fence;
  if (mode == "protected") session::protect(state, fence);

  for (const std::int64_t first = step;;) {
    compute(0.019);
    std::array gradient{1.0F};
    session::all_reduce(gradient, Op::sum);
    fence.wait();
    for (std::vector<float>& array : arrays) array.front() += gradient[0];
    compute(0.001);
    if (++step % 50 == 0 && mode == "saving") {
      session::report({}, state);
    } else {
      session::report({});
    }
    if (step == first + 1) announce("first", static_cast<double>(first));
    if (session::get_world_rank() == 0) announce("step", static_cast<double>(step));
  }
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) {
  const std::vector<std::string> words{argv, argv + argc};
  const auto train = [&] { baton::bench::train(std::stoul(words.at(1)), words.at(2)); };
  return baton::fit({.checkpoints = {.keep = 1}}, train).exit_code();
}
