#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

// Background threads. A destructor waits for the call under way, so declare one of these after the
// members that its calls use.
namespace baton::detail {

/// Calls `tick`, which must not throw, once a period until the thread is destroyed.
std::jthread start_ticker(std::chrono::milliseconds period, std::function<void()> tick);

/// Runs jobs one at a time, in order. A job must not own it. Thread-safe.
class JobThread {
 public:
  /// A `gentle` one leaves the core to the thread that woke it, whose stall would otherwise grow.
  enum class Waking : std::uint8_t { prompt, gentle };

  JobThread(const char* name, Waking waking);

  /// The future carries the job's exception. The destructor finishes these jobs.
  std::future<void> submit(std::function<void()> job) { return add(jobs_, std::move(job)); }
  /// For work that may never be needed. It runs when there is no other, or never.
  void submit_when_idle(std::function<void()> job) { add(idle_jobs_, std::move(job)); }

 private:
  using Queue = std::deque<std::packaged_task<void()>>;

  std::future<void> add(Queue& queue, std::function<void()> job);
  void run(const std::stop_token& stop, bool is_gentle);

  std::mutex mutex_;
  std::condition_variable_any wake_;
  Queue jobs_;
  Queue idle_jobs_;
  std::jthread thread_;
};

}  // namespace baton::detail
