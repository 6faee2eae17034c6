#pragma once

#include <baton/tracker.hpp>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "core/file_system.hpp"

namespace baton::detail {

/// Gives one tracker each of a trial's scores once. Its Feeder owns it, and holds the tracker's
/// claim during each call. After a call that threw, `start` comes next.
class ScoreFeed {
 public:
  /// The journal is read in `trial_dir`, and the scores at `location`.
  ScoreFeed(Path trial_dir, Path location)
      : trial_dir_(std::move(trial_dir)), location_(std::move(location)) {}

  /// After the tracker was opened, and holds the reports up to `iteration`. The file `record` lists
  /// what it has been sent. It is empty for a tracker that knows that itself.
  void start(Path record, std::int64_t iteration);

  /// Sends the new scores of the reports up to `iteration`.
  void send(Tracker& tracker, std::int64_t iteration);

  /// How many the tracker has.
  [[nodiscard]] std::int64_t count() const { return std::ssize(sent_); }

 private:
  void save() const;

  Path trial_dir_;
  Path location_;
  Path record_;
  std::map<std::string, std::int64_t> sent_;  ///< Their iterations, by their names.
  std::set<std::string> void_;                ///< Damaged, or of a report that was taken back.
};

}  // namespace baton::detail
