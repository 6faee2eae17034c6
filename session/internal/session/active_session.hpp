#pragma once

#include <baton/session.hpp>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "checkpoint/storage/sink.hpp"
#include "data/shards.hpp"
#include "session/channel/channel.hpp"
#include "session/controller.hpp"
#include "session/run_context.hpp"

namespace baton::detail {

class Saver;

/// What stands behind the functions of baton::session while `train` runs. The Job owns it, and all
/// that it refers to.
class Session {
 public:
  /// `controller` is null except on rank 0.
  Session(Channel& channel, const RunContext& run, const Shards& shards, Sink& sink,
          Controller* controller);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Collective. Runs `train` and waits for its last save. A stop or a failure is not thrown: it
  /// is left in the Attempt, the same on every rank.
  void run(const std::function<void()>& train);

  // From any thread.
  [[nodiscard]] const Channel& channel() const { return channel_; }
  [[nodiscard]] const RunContext& context() const { return run_; }
  [[nodiscard]] const Shards& shards() const { return shards_; }
  std::optional<Checkpoint> take_checkpoint();
  bool should_checkpoint() {
    has_asked_to_save_ = true;
    return wants_checkpoint_;
  }
  /// Who takes this rank's pictures. Null if they are not stored.
  [[nodiscard]] Controller* picture_taker() const {
    return run_.is_simulated ? nullptr : controller_;
  }

  // From the thread that runs `train`.
  Metrics report(const Metrics& metrics, const State* state, const std::optional<Checkpoint>& files,
                 CopyFence* fence);
  Metrics reduce(const Metrics& metrics);
  void wait_for_checkpoint();

  /// Runs one of the program's collective calls. What goes wrong in it ends the run on every rank,
  /// since one rank that caught it and went on would be out of step with the others.
  template <typename Body>
  void collective(const Body& body) {
    enter();
    try {
      body(channel_);
      stop_if_overdue();
      attempt_.throw_if_unwinding();
    } catch (...) {
      leave_by_exception();
    }
    leave();
  }

 private:
  void enter();
  void leave();
  [[noreturn]] void leave_by_exception();
  void stop_if_overdue();
  [[nodiscard]] Ending own_failure() const;
  [[nodiscard]] Summary summary_for(const Metrics& metrics, bool has_files);
  void wait_for_save(Call::Kind call);
  void finish_last_save();

  Channel& channel_;
  Attempt& attempt_;
  const RunContext& run_;
  const Shards& shards_;
  Controller* controller_;
  std::int64_t iteration_;
  bool is_in_call_ = false;
  std::atomic<bool> took_checkpoint_ = false;
  std::atomic<bool> wants_checkpoint_ = false;
  std::atomic<bool> has_asked_to_save_ = false;
  std::unique_ptr<Saver> saver_;
};

/// Makes `session` the one that baton::session's functions reach, with this thread as the one that
/// runs `train`. Null for none.
void set_active_session(Session* session);

/// Takes the warnings of calls outside a session, in place of the log. It runs under a lock.
using OutsideWarning = void (*)(std::string_view function, std::string_view fallback);
void divert_outside_warnings(OutsideWarning warn);

/// The session for a collective call. Outside one it warns, once, that `function` does `fallback`,
/// and returns null. Throws Error on a thread that does not run `train`.
Session* session_for_collective(std::string_view function, std::string_view fallback);

}  // namespace baton::detail
