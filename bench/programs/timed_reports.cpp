// Prints the mean seconds of a report over a window that is long enough to hold the trackers'
// bursts of work, and then how many reports it made.
//
//   bench_timed_reports STORAGE TRIAL SECONDS [TRACKER...]

#include <baton/baton.hpp>

#include <fmt/core.h>

#include <array>
#include <string>
#include <thread>
#include <vector>

#include "timing.hpp"
#include "trackers/cursor.hpp"
#include "workloads.hpp"

namespace baton::bench {
namespace {

/// Until a tracker has taken its first report, it may be doing nothing but starting.
void wait_for_trackers(const std::vector<std::string>& names) {
  const Stopwatch watch;
  for (const std::string& name : names) {
    const detail::CursorFile cursor{session::get_trial_dir(), name};
    while (cursor.read().iteration == 0) {
      if (watch.seconds() > 120) throw Error{name + " has not started"};
      std::this_thread::sleep_for(Seconds{0.05});
    }
  }
}

void time_window(double seconds, const std::vector<std::string>& names) {
  std::int64_t step = 0;
  report_ten_metrics(step++);
  wait_for_trackers(names);
  session::barrier();

  const Stopwatch watch;
  for (std::array elapsed{0.0}; elapsed[0] < seconds; session::broadcast(elapsed)) {
    for (int i = 0; i < 1000; ++i) report_ten_metrics(step++);
    elapsed[0] = watch.seconds();
  }
  if (session::get_world_rank() > 0) return;
  fmt::print("{} {}\n", watch.seconds() / static_cast<double>(step - 1), step);
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) {
  const std::vector<std::string> words{argv, argv + argc};
  const std::vector<std::string> names{words.begin() + 4, words.end()};
  baton::RunConfig config{.storage = words.at(1), .trial = words.at(2), .trackers = {}};
  config.tracker_timeout = {};
  for (const auto& tracker :
       {baton::trackers::tensorboard(), baton::trackers::mlflow({.live = true}),
        baton::trackers::wandb({.offline = true, .live = true}),
        baton::trackers::comet({.offline_folder = config.storage / "comet", .live = true})}) {
    if (std::ranges::count(names, tracker->name()) > 0) config.trackers.push_back(tracker);
  }
  return baton::fit(config, [&] { baton::bench::time_window(std::stod(words.at(3)), names); })
      .exit_code();
}
