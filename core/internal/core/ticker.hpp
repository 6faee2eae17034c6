#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace baton::detail {

/// A thread that calls `tick` once a period until this is destroyed. `tick` must not throw. The
/// destructor waits for a call under way, so declare a Ticker after the members that `tick` uses.
class Ticker {
 public:
  Ticker(std::chrono::milliseconds period, std::function<void()> tick)
      : thread_([this, period, tick = std::move(tick)] {
          while (sleep(period)) tick();
        }) {}
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  ~Ticker() {
    {
      const std::scoped_lock lock{mutex_};
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

 private:
  bool sleep(std::chrono::milliseconds period) {
    std::unique_lock lock{mutex_};
    return !wake_.wait_for(lock, period, [this] { return stopping_; });
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace baton::detail
