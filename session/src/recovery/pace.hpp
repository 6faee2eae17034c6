#pragma once

#include <baton/detail/seconds.hpp>

#include <algorithm>
#include <optional>

namespace baton::detail {

/// Keeps the cost of recovery points within a share of the time. It reads no clock.
class PointPace {
 public:
  /// Unless an `interval` is given, periodic points get a hundredth of the time.
  PointPace(std::optional<Seconds> interval, Seconds now)
      : interval_(interval), last_mark_(now), last_point_(now) {}

  /// Marks get a fiftieth. Where none was made, give no `cost`: the usual one counts, so they start
  /// again only once steps are long enough.
  void note_mark(Seconds now, std::optional<Seconds> cost) {
    if (cost) usual_mark_ = std::min(*cost, 1.25 * usual_mark_);
    const Seconds earned = (now - last_mark_) / 50;
    credit_ = std::clamp(credit_ + earned - std::min(cost.value_or(usual_mark_), 2 * usual_mark_),
                         Seconds{}, kMostCredit);
    last_mark_ = now;
    if (credit_ == Seconds{} || credit_ == kMostCredit) are_marks_costly_ = credit_ == Seconds{};
  }
  [[nodiscard]] bool are_marks_costly() const { return are_marks_costly_; }

  /// Until one has been measured.
  void guess_point_cost(Seconds cost) { point_cost_ = last_point_cost_ = cost; }
  void note_point(Seconds now, Seconds cost) {
    point_cost_ = std::min(cost, last_point_cost_);  // One may have been slow by chance.
    last_point_cost_ = cost;
    last_point_ = now;
  }
  /// A checkpoint serves as well.
  void note_save(Seconds now) { last_point_ = now; }
  [[nodiscard]] bool is_point_due(Seconds now) const {
    return now - last_point_ >= interval_.value_or(std::max(100 * point_cost_, kLeastInterval));
  }

 private:
  static constexpr Seconds kMostCredit{0.05};
  static constexpr Seconds kLeastInterval{0.1};

  std::optional<Seconds> interval_;
  Seconds last_mark_;
  Seconds usual_mark_{1e9};
  Seconds credit_ = kMostCredit;
  bool are_marks_costly_ = false;
  Seconds last_point_;
  Seconds point_cost_{};
  Seconds last_point_cost_{};
};

}  // namespace baton::detail
