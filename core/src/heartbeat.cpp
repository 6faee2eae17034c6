#include "core/heartbeat.hpp"

#include <chrono>

#include "core/log.hpp"

namespace baton::detail {
namespace {

thread_local Heartbeat* thread_heartbeat = nullptr;

}  // namespace

void set_heartbeat(Heartbeat* heartbeat) { thread_heartbeat = heartbeat; }

void wait_with_heartbeat(std::future<void> outcome) {
  const auto start = std::chrono::steady_clock::now();
  std::chrono::minutes next_warning{10};
  while (outcome.wait_for(std::chrono::milliseconds{20}) == std::future_status::timeout) {
    if (thread_heartbeat != nullptr) thread_heartbeat->beat();
    if (std::chrono::steady_clock::now() - start > next_warning) {
      log(LogLevel::warning, "still waiting for the storage after {} min", next_warning.count());
      next_warning *= 2;
    }
  }
  outcome.get();
}

void with_heartbeat(const std::function<void()>& work) {
  wait_with_heartbeat(
      std::async(thread_heartbeat != nullptr ? std::launch::async : std::launch::deferred, work));
}

void without_heartbeat(const std::function<void()>& work) {
  if (thread_heartbeat != nullptr) thread_heartbeat->suspend();
  try {
    work();
  } catch (...) {
    if (thread_heartbeat != nullptr) thread_heartbeat->beat();
    throw;
  }
  if (thread_heartbeat != nullptr) thread_heartbeat->beat();
}

}  // namespace baton::detail
