#include "checkpoint/src/writer_thread.hpp"

#include <pthread.h>

#include <utility>

namespace baton::detail {

WriterThread::~WriterThread() {
  {
    const std::scoped_lock lock{mutex_};
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

std::future<void> WriterThread::submit(std::function<void()> job) {
  std::packaged_task<void()> task{std::move(job)};
  std::future<void> outcome = task.get_future();
  {
    const std::scoped_lock lock{mutex_};
    jobs_.push_back(std::move(task));
  }
  wake_.notify_one();
  return outcome;
}

void WriterThread::run() {
  pthread_setname_np(pthread_self(), "baton-writer");
  while (true) {
    std::unique_lock lock{mutex_};
    wake_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    std::packaged_task<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace baton::detail
