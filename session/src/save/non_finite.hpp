#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_set>

#include "checkpoint/format/state_file.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"

namespace baton::detail {

/// NaNs and infinities in some of a save's pieces.
struct NonFinite {
  std::int64_t all = 0;
  /// Those in entries that the run has not saved before, which belong there, as a mask's do.
  std::int64_t at_first_sight = 0;

  NonFinite& operator+=(const NonFinite& more) {
    all += more.all;
    at_first_sight += more.at_first_sight;
    return *this;
  }
  void serialize(auto& archive, unsigned /*version*/) { archive & all & at_first_sight; }
};

/// Counts them in the files that one rank writes. For one thread at a time.
class NonFiniteCounter {
 public:
  /// `start` is what the attempt starts from, or null. It must outlive this.
  explicit NonFiniteCounter(const StoredCheckpoint* start);

  /// `counted` has the number for each payload, unless it is empty.
  NonFinite count(const FileContents& contents, std::span<const std::int64_t> counted = {});
  /// On rank 0: completes a save's summary from the counts of all ranks.
  void record(const NonFinite& counts, Summary& summary);

 private:
  [[nodiscard]] bool is_in_start(const Piece& piece) const;

  const StoredCheckpoint* start_;  ///< Null unless its values were counted.
  std::int64_t allowed_;
  std::unordered_set<std::string> seen_;
};

}  // namespace baton::detail
