#include "read_thread.hpp"

#include <pthread.h>

#include <utility>

namespace baton::detail {

ReadThread::~ReadThread() {
  {
    const std::scoped_lock lock{mutex_};
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

std::future<void> ReadThread::run_next(std::function<void()> job) {
  return add(awaited_, std::move(job));
}

void ReadThread::run_later(std::function<void()> job) { add(later_, std::move(job)); }

std::future<void> ReadThread::add(Queue& queue, std::function<void()> job) {
  std::packaged_task<void()> task{std::move(job)};
  std::future<void> outcome = task.get_future();
  {
    const std::scoped_lock lock{mutex_};
    if (!thread_.joinable()) thread_ = std::thread{[this] { run(); }};
    queue.push_back(std::move(task));
  }
  wake_.notify_one();
  return outcome;
}

void ReadThread::run() {
  pthread_setname_np(pthread_self(), "baton-reader");
  while (true) {
    std::unique_lock lock{mutex_};
    wake_.wait(lock, [this] { return stopping_ || !awaited_.empty() || !later_.empty(); });
    if (stopping_) return;
    Queue& queue = awaited_.empty() ? later_ : awaited_;
    std::packaged_task<void()> job = std::move(queue.front());
    queue.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace baton::detail
