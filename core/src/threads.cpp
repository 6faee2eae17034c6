#include "core/threads.hpp"

#include <pthread.h>
#include <sched.h>

#include <utility>

namespace baton::detail {
namespace {

/// Even a batch thread gets the core at once if the rank has used up its time slice. It hands it
/// back for this long, in which the rank returns from its report.
constexpr std::chrono::microseconds kHeadStart{200};

/// A batch thread that wakes waits until the running one has used up its time slice.
void set_batch_policy(bool is_batch) {
  if (::sched_getscheduler(0) != (is_batch ? SCHED_OTHER : SCHED_BATCH)) return;
  const sched_param none{};
  ::sched_setscheduler(0, is_batch ? SCHED_BATCH : SCHED_OTHER, &none);
}

}  // namespace

std::jthread start_ticker(std::chrono::milliseconds period, std::function<void()> tick) {
  return std::jthread{[period, tick = std::move(tick)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock{mutex};
    std::condition_variable_any wake;
    while (!wake.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) tick();
  }};
}

JobThread::JobThread(const char* name, Waking waking)
    : thread_([this, name, waking](const std::stop_token& stop) {
        ::pthread_setname_np(::pthread_self(), name);
        run(stop, waking == Waking::gentle);
      }) {}

std::future<void> JobThread::add(Queue& queue, std::function<void()> job) {
  std::unique_lock lock{mutex_};
  std::future<void> outcome = queue.emplace_back(std::move(job)).get_future();
  lock.unlock();
  wake_.notify_one();
  return outcome;
}

void JobThread::run(const std::stop_token& stop, bool is_gentle) {
  while (true) {
    if (is_gentle) set_batch_policy(true);
    std::unique_lock lock{mutex_};
    const bool was_idle = jobs_.empty();
    wake_.wait(lock, stop, [this] { return !jobs_.empty() || !idle_jobs_.empty(); });
    if (jobs_.empty() && stop.stop_requested()) return;
    Queue& queue = jobs_.empty() ? idle_jobs_ : jobs_;
    std::packaged_task<void()> job = std::move(queue.front());
    queue.pop_front();
    lock.unlock();
    if (is_gentle && was_idle) std::this_thread::sleep_for(kHeadStart);
    if (is_gentle) set_batch_policy(false);  // Once at work, it should follow the disk at once.
    job();
  }
}

}  // namespace baton::detail
