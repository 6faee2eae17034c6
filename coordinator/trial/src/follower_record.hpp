#pragma once

// What a follower and the trial's job tell each other, in the folder followers/<name>/ of the
// trial. The follower holds a lease on that folder, and writes how far it has come. The job names
// there the checkpoints that it has pruned too early.

#include <chrono>
#include <compare>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/retention.hpp"
#include "checkpoint_catalog.hpp"

namespace baton::detail {

/// A checkpoint's place in a trial's history. After a rewind, a lower iteration can come later.
struct SavePoint {
  int attempt = 0;
  std::int64_t iteration = 0;

  auto operator<=>(const SavePoint&) const = default;
};

inline SavePoint save_point_of(const Summary& summary) {
  return {summary.attempt, summary.iteration};
}

struct FollowerRecord {
  std::string trial_id{};
  std::int64_t backlog = 0;
  SavePoint done{};
  SavePoint in_hand{};

  /// The start, if there is none of this trial.
  static FollowerRecord read(const Path& folder, const std::string& trial_id);
  void write(const Path& folder) const;

  /// The one in hand, and the newest `backlog` after it.
  [[nodiscard]] Iterations held(const CheckpointCatalog::Cache& checkpoints) const;
};

/// Those that were pruned before the follower had finished them, oldest first.
std::vector<SavePoint> read_skipped(const Path& folder);

/// The job's view of a trial's followers. It never waits. For one thread at a time.
class Holds {
 public:
  explicit Holds(const Path& location);

  /// Reads their records anew. Call it before reading scores, which they write first.
  void look(const std::string& trial_id);
  [[nodiscard]] bool has_followers() const { return !followers_.empty(); }
  /// By those that are alive.
  [[nodiscard]] Iterations held(const CheckpointCatalog::Cache& checkpoints) const;
  /// Tells those that have not finished them that checkpoints are about to be pruned, and warns of
  /// each such follower once.
  void note_skipped(std::span<const SavePoint> checkpoints);

 private:
  struct Seen {
    Path folder;
    FollowerRecord record;
    bool is_alive;
  };

  bool is_alive(const Path& folder);

  Path folder_;
  std::vector<Seen> followers_;
  std::set<Path> warned_of_;
  /// For an owner file on another host: its text, and since when that has been the same.
  std::map<Path, std::pair<std::string, std::chrono::steady_clock::time_point>> heartbeats_;
};

}  // namespace baton::detail
