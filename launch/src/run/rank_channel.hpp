#pragma once

#include <chrono>
#include <cstdint>
#include <list>
#include <optional>
#include <string>

#include "coordinator/supervisor_protocol.hpp"
#include "core/subprocess.hpp"
#include "run/hosts.hpp"
#include "run/news.hpp"

namespace baton::launch {

/// The supervisor's end of the channel to the ranks of one launch. It never blocks. If it cannot
/// listen, no rank connects.
class RankChannel {
 public:
  /// On one host it listens only on loopback.
  explicit RankChannel(bool is_one_host);

  [[nodiscard]] std::string invitation() const { return invitation_.encode(); }
  /// It is readable when `serve` has work.
  [[nodiscard]] int descriptor() const { return events_.get(); }
  /// Admits ranks, and reads what they have said.
  void serve(News& news);

  /// To every rank. One that connects later gets the orders to go and to stop too.
  void send(detail::RankOrder order, const std::string& line = {});

  [[nodiscard]] bool has_had_ranks() const { return has_had_ranks_; }
  [[nodiscard]] bool is_connected() const { return open_ranks_ > 0; }
  /// Whether one has gone without a word.
  [[nodiscard]] bool has_lost_rank() const { return has_lost_rank_; }
  [[nodiscard]] bool is_any_rescuing() const;
  /// The ranks that have connected from each.
  [[nodiscard]] Hosts hosts() const;
  /// If `world_size` ranks have connected, and all that the launcher started for them has ended:
  /// the highest exit code, with 1 for a rank that gave none.
  [[nodiscard]] std::optional<int> exit_code(std::int64_t world_size) const;

 private:
  struct Peer {
    detail::Descriptor socket;
    std::chrono::steady_clock::time_point since = std::chrono::steady_clock::now();
    std::string unread;
    std::optional<detail::Greeting> rank;  ///< Once it has given the password.
    bool has_joined = false;
    bool is_rescuing = false;
    std::optional<int> exit_code;
  };

  static bool has_ended(const Peer& peer, const std::string& machine);
  void accept_all();
  void read(Peer& peer, News& news);
  /// False if the peer must go.
  bool take_line(Peer& peer, const std::string& line, News& news);

  detail::Invitation invitation_;
  detail::Descriptor listener_;
  detail::Descriptor events_;
  std::list<Peer> peers_;
  std::int64_t open_ranks_ = 0;
  bool has_had_ranks_ = false;
  bool has_lost_rank_ = false;
  std::string standing_orders_;
};

}  // namespace baton::launch
