#pragma once

#include <functional>
#include <future>

// Slow storage is no hang. While a rank waits for its disk, the thread that runs `train` keeps
// telling the other ranks that it is alive. On any other thread these are plain waits and calls.
namespace baton::detail {

/// Signs of life for the other ranks. The session's Channel owns it, and only the thread that runs
/// `train` calls it.
class Heartbeat {
 public:
  virtual ~Heartbeat() = default;

  /// Cheap enough to call often.
  virtual void beat() = 0;
  /// Announces a silence that lasts until the next `beat`.
  virtual void suspend() = 0;
};

/// Sets the calling thread's heartbeat. Null for none.
void set_heartbeat(Heartbeat* heartbeat);

/// Waits for the outcome, and throws it if it is an exception.
void wait_with_heartbeat(std::future<void> outcome);

/// Runs `work`, which may be on another thread, so it must not call MPI or the user's code.
void with_heartbeat(const std::function<void()>& work);

/// Runs the part of a save or restore that has to be on this thread, such as the user's callbacks.
void without_heartbeat(const std::function<void()>& work);

}  // namespace baton::detail
