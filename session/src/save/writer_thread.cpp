#include "save/writer_thread.hpp"

#include <pthread.h>
#include <sched.h>

#include <chrono>
#include <utility>

namespace baton::detail {
namespace {

/// Even a batch thread gets the core at once if the rank has used up its time slice. It hands it
/// back for this long, in which the rank returns from its report.
constexpr std::chrono::microseconds kHeadStart{200};

/// A thread that wakes may take the core from the rank, for a time slice that would count as the
/// loop's stall. A batch thread waits until the rank has used up its own.
void set_wakes_gently(bool gently) {
  const int now = ::sched_getscheduler(0);
  if (now != (gently ? SCHED_OTHER : SCHED_BATCH)) return;
  const sched_param none{};
  ::sched_setscheduler(0, gently ? SCHED_BATCH : SCHED_OTHER, &none);
}

}  // namespace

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
    set_wakes_gently(true);
    std::unique_lock lock{mutex_};
    const bool was_idle = jobs_.empty();
    wake_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    std::packaged_task<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    if (was_idle) std::this_thread::sleep_for(kHeadStart);
    set_wakes_gently(false);  // Once at work, it should follow the disk without delay.
    job();
  }
}

}  // namespace baton::detail
