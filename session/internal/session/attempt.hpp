#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "session/signals.hpp"

namespace baton::detail {

/// Why a run ends other than by finishing.
struct Ending {
  enum class Kind : std::uint8_t { failed, refused, stopped };

  Kind kind = Kind::failed;
  std::string message{};

  [[nodiscard]] int exit_code() const;
};

/// The exit code of a rank that ends only because another has.
inline constexpr int kLostRankCode = 69;

/// Unwinds `train` for a stop. It is no std::exception, so that ordinary handlers let it pass.
struct Stop {};

/// The ending that the exception in flight stands for. Call it only inside a handler.
Ending ending_for_current_exception();

/// One call of `fit` on one rank, as a state machine. Every way of stopping or failing goes through
/// it: signals, `baton stop`, the ending that the ranks agree on, an abort, and `exit` inside
/// `fit`.
///
///     starting -> running ----------------> ended
///        |           |-> stopping -------/
///        |           |      | (its last save fails)
///        \-----------\-> failing -------/
///
/// The Job owns it, and a process has one at a time. Only the thread that calls `fit` changes its
/// state. An abort leaves any state by ending the process.
class Attempt {
 public:
  enum class State : std::uint8_t { starting, running, stopping, failing, ended };

  /// Stores why the job ends, for all ranks at most once. Returns whether this call was the one.
  using Recorder = std::function<bool(const Ending&)>;

  /// Catches signals while it lives. Throws Refusal if the process has another.
  explicit Attempt(bool is_supervised);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  /// Starts MPI if the program has not, and then finalizes it when the process exits.
  static void start_mpi();

  /// Whether the job was stopped during or after an earlier `fit` of this process.
  [[nodiscard]] static bool follows_stop();
  /// A child that `train` has forked must not go on into `fit`, where it would act as the rank.
  /// Inside a handler, it prints the exception and exits with 1.
  static void end_if_forked();

  void start_running() { state_ = State::running; }
  /// To `stopping` or `failing`. All ranks do so at the same point, and rank 0 records and prints a
  /// failure. The first failure stays. From here to `finish_unwinding`, no round can be held.
  void begin_ending(const Ending& ending);
  /// Throws the ending in that time, so that a program which caught it cannot go on.
  void throw_if_unwinding() const;
  [[nodiscard]] bool is_unwinding() const { return is_unwinding_; }
  void finish_unwinding() { is_unwinding_ = false; }
  /// Every rank has been told to exit with this code.
  void end(int exit_code);

  /// Ends the job when the ranks cannot agree on an ending. It records and prints the reason,
  /// unless that is empty, and the process is gone within seconds whatever MPI does.
  [[noreturn]] void abort_job(const Ending& ending);

  // From any thread.

  /// As `abort_job`, but without MPI. The launcher ends the other ranks.
  [[noreturn]] void abort_process(const Ending& ending, int exit_code);

  /// Whether the process has an attempt that has not ended.
  [[nodiscard]] static bool is_under_way();
  /// Another rank has died. If an attempt is under way, this aborts it with kLostRankCode.
  static void lose_rank();

  [[nodiscard]] State state() const { return state_; }
  /// Nothing unless it has begun to stop or to fail.
  [[nodiscard]] std::optional<Ending> ending() const;

  void set_recorder(Recorder recorder);
  /// What a protected attempt does in an abort.
  struct Rescuer {
    std::function<void()> rescue{};
    /// The reason to give for a lost rank.
    std::function<std::string()> describe_loss{};
  };
  void set_rescuer(Rescuer rescuer);
  /// For messages: "rank 2 on node-b".
  void set_rank_name(std::string name);
  /// The iteration that the next report will have.
  void set_iteration(std::int64_t next) { iteration_.store(next, std::memory_order_relaxed); }
  /// " (iteration 15)", or nothing before `train`.
  [[nodiscard]] std::string when() const;

 private:
  static void at_process_exit(int code, void* /*unused*/);
  /// Returns the exit code of the first abort.
  int prepare_abort(const Ending& ending, int exit_code);

  std::optional<SignalCatcher> signal_catcher_;
  std::atomic<State> state_ = State::starting;
  bool is_unwinding_ = false;
  std::atomic<std::int64_t> iteration_ = 0;

  mutable std::mutex mutex_;
  std::optional<Ending> ending_;
  Recorder recorder_;
  Rescuer rescuer_;
  std::string rank_name_ = "a rank";

  std::once_flag aborted_;
  int abort_code_ = 0;
};

}  // namespace baton::detail
