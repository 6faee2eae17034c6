#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/place.hpp"
#include "session/channel/call.hpp"
#include "session/channel/roster.hpp"
#include "session/channel/watchdog.hpp"

namespace baton::detail {

class Links;
class Transport;

/// Bits that ride on a meeting. Each rank's are combined by OR on the way up, rank 0 adds to them,
/// and every rank gets the result.
using Flags = std::uint32_t;

/// What a meeting carries besides its flags. An exception from any of these fails the run.
class Message {
 public:
  virtual ~Message() = default;

  /// Folds in what a child's subtree sent. Children come in the order of their ranks.
  virtual void absorb(std::string_view /*body*/, int /*child*/) {}
  virtual void write_up(std::string& /*out*/) {}
  /// On rank 0, once all have arrived with the same call.
  virtual void conclude(Flags /*flags*/) {}
  virtual void write_down(std::string& /*out*/) {}
  /// On the other ranks. It must not throw.
  virtual void read_down(std::string_view /*body*/) {}
};

/// Where the ranks meet. Every collective step starts with a meeting, up a tree to rank 0 and down
/// again, which checks that all make the same call and spreads any rank's failure to the others. A
/// rank that stays away aborts the job. For the thread that calls `fit` only.
class Channel {
 public:
  /// Collective. Starts MPI if need be.
  explicit Channel(const Timeouts& timeouts);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  [[nodiscard]] Place place() const { return place_; }
  [[nodiscard]] bool is_root() const { return place_.rank == 0; }
  [[nodiscard]] const Roster& roster() const { return roster_; }
  Watchdog& watchdog() { return watchdog_; }
  void set_timeouts(const Timeouts& timeouts);

  /// Hooks that run at every meeting. `decide` and `announce` run on rank 0 only.
  struct Hooks {
    std::function<Flags()> own_flags{};
    std::function<Flags(Flags)> decide{};
    std::function<void(const Ending&)> announce{};
  };
  void set_hooks(Hooks hooks) { hooks_ = std::move(hooks); }

  /// Collective. Throws, on every rank, the ending that stands or that comes of this meeting.
  Flags meet(const Call& call, Message& message, Flags flags = 0);
  Flags meet(const Call& call);
  /// Those that the last meeting returned.
  [[nodiscard]] Flags last_flags() const { return last_flags_; }

  /// Takes this rank's failure to the others' next meeting, whatever their call, and throws the
  /// ending that they agree on. If they are `peers_in_collective`, in Baton's own code, it waits
  /// for them as usual. If not, it soon aborts the job instead.
  [[noreturn]] void fail(const Ending& ending, bool peers_in_collective);

  /// Makes an ending stand, and throws it. All ranks must do so at the same point.
  [[noreturn]] void end(const Ending& ending);
  [[nodiscard]] const std::optional<Ending>& pending_ending() const { return pending_ending_; }
  /// Lets meetings go on after `train` has unwound, and returns the ending that stood.
  std::optional<Ending> reopen();

  /// Runs blocking MPI calls under the watchdog. A meeting must have shown that all ranks will.
  void run_blocking(const std::function<void(Transport&)>& calls);
  [[nodiscard]] const Transport& transport() const { return *transport_; }

 private:
  struct Trouble;
  Flags hold_meeting(const Call& call, Message& message, Flags flags,
                     std::optional<Trouble> trouble);
  Flags gather_children(const Call& call, Message& message, std::optional<Trouble>& trouble);

  Watchdog watchdog_;
  std::unique_ptr<Transport> transport_;
  Place place_;
  Roster roster_;
  std::unique_ptr<Links> links_;
  Hooks hooks_;
  Flags last_flags_ = 0;
  std::optional<Ending> pending_ending_;
};

}  // namespace baton::detail
