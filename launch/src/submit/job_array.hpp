#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace baton::launch {

struct IndexRange {
  int first = 0;
  int last = 0;
  int step = 1;
};

struct JobArray {
  std::vector<IndexRange> ranges{};  ///< Never empty.
  int most_at_once = 0;              ///< 0 for no limit.

  /// From `1-8`, `0-30:10`, `1,4,6-9` or any of those followed by `%2`. Throws Refusal.
  static JobArray parse(std::string_view text);

  /// In that notation, without the limit.
  [[nodiscard]] std::string indices() const;

  /// These throw Refusal for an array that `scheduler` cannot express.
  void require_one_range(std::string_view scheduler) const;
  void require_no_zero(std::string_view scheduler) const;
};

}  // namespace baton::launch
