#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>

#include "core/ticker.hpp"
#include "trial/owner.hpp"

namespace baton::detail {

/// The right to write a trial. Whoever finds only its own owner file in the folder has it; taking
/// over means removing a dead owner's file, which that owner notices if it was only frozen.
class Lease {
 public:
  /// Waits at most 9 s for another owner to leave or to prove dead, and then throws Refusal, naming
  /// it, with nothing changed. The folder must exist. `on_stop_request` runs at most once, on the
  /// lease's own thread, when someone has run `baton stop`.
  explicit Lease(const Path& trial_dir, std::function<void()> on_stop_request = {});
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  /// Its name is random, so a rank that finds it has found this very folder.
  [[nodiscard]] const Path& file() const { return file_; }

  /// Throws Error if the trial is no longer this job's. Thread-safe.
  void check();
  /// The same, but at no cost while the last heartbeat is too recent for anyone to have taken over.
  void check_cheaply();

  /// Whether a heartbeat has found a request to stop.
  [[nodiscard]] bool is_asked_to_stop() const { return is_asked_to_stop_; }

 private:
  using Clock = std::chrono::steady_clock;

  bool claim();
  void renew();

  Path file_;
  std::function<void()> on_stop_request_;
  Owner self_ = Owner::self();
  std::atomic<Clock::time_point> renewed_{Clock::now()};
  std::atomic<bool> is_asked_to_stop_ = false;
  std::optional<Ticker> heartbeat_;
};

}  // namespace baton::detail
