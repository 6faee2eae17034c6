#pragma once

// Fresh pages cost many times more than the copy that fills them, and a run's first save would pay
// for all of its buffer's. So a State tells of its size as it is declared, and a thread gets the
// pages while the first steps run.

#include <baton/detail/binding.hpp>

#include <functional>
#include <thread>

namespace baton::detail {

/// Tells the WarmUp, if there is one, of a State. The largest counts.
void expect_state(const DeclaredBytes& bytes);

/// Holds the WarmUp back while it lives, as a restore does, which has more need of the processor.
class WarmUpPause {
 public:
  WarmUpPause();
  WarmUpPause(const WarmUpPause&) = delete;
  WarmUpPause& operator=(const WarmUpPause&) = delete;
  ~WarmUpPause();
};

/// The Saver owns it, and a process has at most one at a time. `step` runs on its own thread.
class WarmUp {
 public:
  /// Warms a little more for a State of that size, and returns false if no more is needed.
  using Step = std::function<bool(const DeclaredBytes&)>;

  explicit WarmUp(Step step);
  WarmUp(const WarmUp&) = delete;
  WarmUp& operator=(const WarmUp&) = delete;
  ~WarmUp() { stop(); }

  /// Once it returns, `step` is not running and never will again.
  void stop();

 private:
  void run();

  Step step_;
  std::thread thread_;
};

}  // namespace baton::detail
