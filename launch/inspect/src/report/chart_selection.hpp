#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "reading/trial_summary.hpp"

namespace baton::inspect {

/// What comes before a key's first "/". Without one it is empty, but as for trackers,
/// `train_x` and `eval_x` count as `train/x` and `eval/x`.
std::string_view group_of(std::string_view key);

/// Decides which metrics get a chart, as the journals are read.
class ChartSelection {
 public:
  static constexpr std::size_t kMostCharts = 100;
  static constexpr std::size_t kMostCounted = 100'000;

  /// The ranking metric comes first. The trials' recent metrics are then taken from each group in
  /// turn, so that thousands of "grad/..." do not crowd out "train/loss".
  ChartSelection(std::vector<std::string> patterns, const std::string& ranking_metric,
                 const std::vector<const TrialSummary*>& trials);

  /// Its index in `keys`. A new key gets one while there is room.
  std::optional<std::size_t> index_of(std::string_view key);
  [[nodiscard]] bool matches(const std::string& key) const;

  [[nodiscard]] const std::vector<std::string>& keys() const { return keys_; }
  /// How many matched but found no room. Only the first kMostCounted keys are counted.
  [[nodiscard]] std::size_t left_out() const { return left_out_; }
  [[nodiscard]] bool has_counted_all() const { return indices_.size() < kMostCounted; }
  [[nodiscard]] const std::vector<std::string>& patterns() const { return patterns_; }

 private:
  struct KeyHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::vector<std::string> patterns_;
  std::vector<std::string> keys_;
  std::unordered_map<std::string, std::optional<std::size_t>, KeyHash, std::equal_to<>> indices_;
  std::size_t left_out_ = 0;
};

}  // namespace baton::inspect
