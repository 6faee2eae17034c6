#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace baton::detail {

/// The thread that reads one dataset from storage, one job at a time. It starts with the first job.
/// A job must not own this, which the thread could then destroy. Thread-safe.
class ReadThread {
 public:
  ReadThread() = default;
  ReadThread(const ReadThread&) = delete;
  ReadThread& operator=(const ReadThread&) = delete;
  /// Waits for the job under way, and drops the others.
  ~ReadThread();

  /// For a read that someone waits for. It goes ahead of all that `run_later` has queued.
  std::future<void> run_next(std::function<void()> job);
  /// For a read that may never be needed. What it throws is dropped.
  void run_later(std::function<void()> job);

 private:
  using Queue = std::deque<std::packaged_task<void()>>;

  std::future<void> add(Queue& queue, std::function<void()> job);
  void run();

  std::mutex mutex_;
  std::condition_variable wake_;
  Queue awaited_;
  Queue later_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace baton::detail
