#include "core/heartbeat.hpp"

#include <chrono>

#include "core/log.hpp"

namespace baton::detail {
namespace {

thread_local Heartbeat* thread_pulse = nullptr;

}  // namespace

void set_heartbeat(Heartbeat* pulse) { thread_pulse = pulse; }

void wait_with_heartbeat(std::future<void> outcome) {
  const auto start = std::chrono::steady_clock::now();
  std::chrono::minutes next_warning{10};
  while (outcome.wait_for(std::chrono::milliseconds{20}) == std::future_status::timeout) {
    if (thread_pulse != nullptr) thread_pulse->beat();
    if (std::chrono::steady_clock::now() - start > next_warning) {
      log(LogLevel::warning, "still waiting for the storage after {} min", next_warning.count());
      next_warning *= 2;
    }
  }
  outcome.get();
}

void with_heartbeat(const std::function<void()>& work) {
  wait_with_heartbeat(
      std::async(thread_pulse != nullptr ? std::launch::async : std::launch::deferred, work));
}

void without_heartbeat(const std::function<void()>& work) {
  if (thread_pulse != nullptr) thread_pulse->excuse();
  try {
    work();
  } catch (...) {
    if (thread_pulse != nullptr) thread_pulse->beat();
    throw;
  }
  if (thread_pulse != nullptr) thread_pulse->beat();
}

}  // namespace baton::detail
