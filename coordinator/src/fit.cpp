#include <baton/error.hpp>
#include <baton/fit.hpp>

#include <atomic>
#include <memory>

#include "coordinator/supervisor_link.hpp"
#include "core/process.hpp"
#include "job.hpp"
#include "session/channel/process_exit.hpp"
#include "session/signals.hpp"

namespace baton {
namespace {

/// A process has one session at a time.
class OnlyFit {
 public:
  OnlyFit() {
    if (is_running.exchange(true)) throw Refusal("baton::fit was called while it was running");
  }
  OnlyFit(const OnlyFit&) = delete;
  OnlyFit& operator=(const OnlyFit&) = delete;
  ~OnlyFit() { is_running = false; }

 private:
  static inline std::atomic<bool> is_running = false;
};

}  // namespace

Result fit(const RunConfig& config, const std::function<void()>& train) {
  const OnlyFit only;
  // Before MPI starts, which is slow: a signal in that time would otherwise kill the rank.
  const detail::SignalCatcher signals{detail::environment(detail::kSupervisorVariable).has_value()};
  Result result = detail::Job{config}.run(train);
  if (result.status != Status::finished) detail::forget_signals();
  detail::expect_exit_code(result.exit_code());
  return result;
}

}  // namespace baton
