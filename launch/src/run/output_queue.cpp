#include "run/output_queue.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace baton::launch {
namespace {

constexpr std::size_t kMostQueued = std::size_t{16} << 20;

bool is_same_file(int first, int second) {
  struct stat one{};
  struct stat two{};
  return ::fstat(first, &one) == 0 && ::fstat(second, &two) == 0 && one.st_dev == two.st_dev &&
         one.st_ino == two.st_ino;
}

/// Returns how much of the text is dealt with. Little at a time, so that a slow reader shows life.
std::size_t write_some(int descriptor, std::string_view text) {
  const auto count = ::write(descriptor, text.data(), std::min<std::size_t>(text.size(), 16384));
  if (count >= 0) return static_cast<std::size_t>(count);
  if (errno != EAGAIN && errno != EINTR) return text.size();
  pollfd request{descriptor, POLLOUT, 0};
  ::poll(&request, 1, -1);
  return 0;
}

}  // namespace

/// The thread holds it too, since it may be stuck in a write when the process exits.
struct OutputQueue::Shared {
  using Clock = std::chrono::steady_clock;

  [[noreturn]] void write_for_ever() {
    std::unique_lock lock{mutex};
    while (true) {
      added.wait(lock, [this] { return !texts.empty(); });
      for (std::string_view rest = texts.front(); !rest.empty();) {
        lock.unlock();
        const std::size_t count = write_some(descriptor, rest);
        rest.remove_prefix(count);
        lock.lock();
        size -= count;
        if (count > 0) last_progress = Clock::now();
      }
      texts.pop_front();
      if (dropped > 0 && size < kMostQueued / 2) {
        push(fmt::format("\nbaton: {} bytes of output were dropped, since nothing read them\n",
                         std::exchange(dropped, 0)));
      }
    }
  }

  void push(std::string_view text) {
    if (texts.empty()) last_progress = Clock::now();
    texts.emplace_back(text);
    size += text.size();
    added.notify_one();
  }

  int descriptor = -1;
  std::mutex mutex;
  std::condition_variable added;
  std::deque<std::string> texts;
  std::size_t size = 0;
  std::size_t dropped = 0;
  Clock::time_point last_progress;
};

OutputQueue::OutputQueue(int descriptor, const OutputQueue* other) {
  if (other != nullptr && is_same_file(descriptor, other->shared_->descriptor)) {
    shared_ = other->shared_;
    return;
  }
  shared_ = std::make_shared<Shared>();
  shared_->descriptor = descriptor;
  std::thread{[shared = shared_] { shared->write_for_ever(); }}.detach();
}

void OutputQueue::add(std::string_view text) {
  if (text.empty()) return;
  const std::scoped_lock lock{shared_->mutex};
  if (shared_->size < kMostQueued && shared_->dropped == 0) {
    shared_->push(text);
  } else {
    shared_->dropped += text.size();
  }
}

bool OutputQueue::asks_to_wait(std::chrono::seconds patience) const {
  const std::scoped_lock lock{shared_->mutex};
  return shared_->size > kMostQueued / 2 &&
         Shared::Clock::now() - shared_->last_progress < patience;
}

bool OutputQueue::is_done(std::chrono::seconds patience) const {
  const std::scoped_lock lock{shared_->mutex};
  return shared_->texts.empty() || Shared::Clock::now() - shared_->last_progress > patience;
}

}  // namespace baton::launch
