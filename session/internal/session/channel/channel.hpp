#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/process.hpp"
#include "session/channel/call.hpp"
#include "session/channel/roster.hpp"
#include "session/channel/watchdog.hpp"

namespace baton::detail {

class Links;
class Transport;

/// Bits that ride on a round. Each rank's are combined by OR on the way up, rank 0 adds to them,
/// and every rank gets the result.
using Flags = std::uint32_t;

/// What a round carries besides its flags. An exception from any of these fails the run.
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

/// How the ranks act together. Every collective step starts with a *round*: messages go up a tree
/// to rank 0, and its decision comes down. A round checks that all make the same call, and spreads
/// any rank's failure to the others. A rank that stays away gets the job aborted.
///
/// The Job owns it, and only the thread that calls `fit` uses it. After a round has failed, every
/// rank's Attempt has the same ending.
class Channel {
 public:
  /// Collective. Starts MPI if need be.
  Channel(Attempt& attempt, const Timeouts& timeouts);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  [[nodiscard]] Place place() const { return place_; }
  [[nodiscard]] bool is_root() const { return place_.rank == 0; }
  [[nodiscard]] bool is_node_leader() const {
    return roster_.node(place_.rank).ranks[0] == place_.rank;
  }
  [[nodiscard]] const Roster& roster() const { return roster_; }
  Attempt& attempt() { return attempt_; }
  Watchdog& watchdog() { return watchdog_; }
  void set_timeouts(const Timeouts& timeouts);

  /// Hooks that run at every round. `decide` runs on rank 0 only.
  struct Hooks {
    std::function<Flags()> own_flags{};
    std::function<Flags(Flags)> decide{};
  };
  void set_hooks(Hooks hooks) { hooks_ = std::move(hooks); }

  /// Collective: one round. Throws the attempt's ending on every rank, if it has or gets one.
  Flags exchange(const Call& call, Message& message, Flags flags = 0);
  Flags exchange(const Call& call, Flags flags = 0);
  /// Those that the last round returned.
  [[nodiscard]] Flags last_flags() const { return last_flags_; }

  /// Takes this rank's failure to the others' next round, whatever their call, after which the
  /// attempt is unwinding. It waits as usual for `peers_in_collective`, which are in Baton's own
  /// code. For others it waits only a moment, and then aborts the job.
  void share_failure(const Ending& ending, bool peers_in_collective);

  /// Runs blocking MPI calls under the watchdog. A round must have shown that all ranks will.
  void run_blocking(const std::function<void(Transport&)>& calls);
  [[nodiscard]] Transport& transport() const { return *transport_; }

 private:
  struct Failure;
  void run_round(const Call& call, Message& message, Flags flags, std::optional<Failure> failure);
  Flags gather_children(const Call& call, Message& message, std::optional<Failure>& failure);

  Attempt& attempt_;
  Watchdog watchdog_;
  std::unique_ptr<Transport> transport_;
  Place place_;
  Roster roster_;
  std::unique_ptr<Links> links_;
  Hooks hooks_;
  Flags last_flags_ = 0;
};

}  // namespace baton::detail
