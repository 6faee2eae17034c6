#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "recovery/contents.hpp"
#include "session/channel/roster.hpp"

namespace baton::detail {

/// The ranks of this rank's node. Any thread may use it.
struct NodeRanks {
  std::shared_ptr<const NodeFolder> folder{};
  TrialResources::Node node{};
  int rank = 0;

  [[nodiscard]] std::optional<int> find_dead() const;
  /// If another has died, it rescues what it can and ends the process.
  void check() const;
  /// Whether this rank writes that share of a periodic point.
  [[nodiscard]] bool has_share(int share) const { return writer_of(share) == rank; }
  [[nodiscard]] int writer_of(int share) const {
    return node.ranks[static_cast<std::size_t>(share) % node.ranks.size()];
  }
};

/// The program's large arrays as a rescue sees them: stable from a mark until the fence's `wait`.
/// The Protection and the fence share it. Thread-safe, and while a rescue runs all else waits.
class StableMemory {
 public:
  /// With the program's `promise`, nothing is rescued until it has shown that it calls `wait`. With
  /// only an adapter's guess, a rescue reads everything twice.
  enum class Basis : std::uint8_t { promise, guess };

  StableMemory(NodeRanks ranks, char slot, Basis basis)
      : ranks_(std::move(ranks)), basis_(basis), slot_(slot) {}

  /// Calls `write_mark`, and from then on the arrays are stable. `samples` are theirs.
  void settle(const PartLabel& label, const std::vector<PartItem>& arrays,
              std::vector<std::uint64_t> samples, const std::function<void()>& write_mark);
  /// The fence's `wait`.
  void let_change() noexcept;
  /// For good.
  void end() noexcept;
  /// Where a rescue goes.
  void set_slot(char slot);

  /// If the arrays are stable, writes every share that the other survivors have not.
  void rescue() noexcept;

  [[nodiscard]] bool has_ended() const;
  [[nodiscard]] std::int64_t waits() const;
  /// An array that has changed while it should have been stable, twice in a row. Otherwise empty.
  [[nodiscard]] std::string restless_array() const;

 private:
  void compare(const std::vector<std::uint64_t>& samples);
  [[nodiscard]] std::int64_t last_mark_of_all() const;
  void write_shares(std::int64_t mark) const;

  NodeRanks ranks_;
  Basis basis_;
  mutable std::mutex mutex_;
  char slot_;
  std::int64_t waits_ = 0;
  bool is_stable_ = false;
  bool has_ended_ = false;
  PartLabel label_;
  std::vector<PartItem> arrays_;
  std::vector<std::uint64_t> samples_;
  int restless_marks_ = 0;
  std::string restless_array_;
};

}  // namespace baton::detail
