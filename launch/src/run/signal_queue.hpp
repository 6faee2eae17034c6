#pragma once

#include <chrono>
#include <vector>

#include "core/subprocess.hpp"

namespace baton::launch {

/// Receives the signals that matter to `baton run` as events, for the rest of the process's life.
class SignalQueue {
 public:
  SignalQueue();

  /// Waits for a signal, for one of `descriptors` (but -1) to be readable, or for the timeout, and
  /// returns the signals that have come.
  std::vector<int> wait(const std::vector<int>& descriptors, std::chrono::milliseconds timeout);

 private:
  detail::Descriptor queue_;
};

}  // namespace baton::launch
