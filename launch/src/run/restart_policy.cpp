#include "run/restart_policy.hpp"

#include <fmt/core.h>

namespace baton::launch {

RestartPolicy::Decision RestartPolicy::after_failure(bool saved) {
  if (saved) fruitless_ = 0;
  if (restarts_ == max_restarts_)
    return {.why_not = fmt::format("--max-restarts is {}", restarts_)};
  if (fruitless_ == kMostFruitless) {
    return {.why_not = fmt::format("{} restarts in a row got the run no further", fruitless_)};
  }
  // A lone failure is most likely bad luck, so only those that follow it wait: 1 s, then 4 s.
  const int delay = fruitless_ == 0 ? 0 : 1 << (2 * (fruitless_ - 1));
  ++restarts_;
  ++fruitless_;
  return {Seconds{delay}};
}

}  // namespace baton::launch
