#pragma once

#include <baton/metrics.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/sample_order.hpp"

namespace baton::detail {

/// What other settings would do to a stream that has begun, and how to tell the user.
class OrderChange {
 public:
  /// The start of `wanted` is ignored. `fingerprint` is that of the data now.
  OrderChange(std::string_view dataset, const Position& position, const SampleOrder& wanted,
              const Metrics& fingerprint = {});

  /// False if the batches to come stay the same, as they do with another seed and no shuffle.
  [[nodiscard]] bool matters() const { return !settings_.empty(); }

  // The rest is only for a change that matters.

  /// The wanted order, from the position's step on. If the samples still come in the same sequence,
  /// it goes on at the next of them. If not, no place in the old epoch means anything in the new
  /// sequence, so it begins a new epoch. Each part of a mixture does likewise by itself.
  [[nodiscard]] const SampleOrder& new_order() const { return new_order_; }

  /// `resumed_from` is the folder of the checkpoint that the position is still at, if there is one.
  [[nodiscard]] std::string refusal(const std::optional<std::string>& resumed_from) const;
  [[nodiscard]] std::string warning() const;

 private:
  struct Setting {
    std::string_view name;
    std::string before;
    std::string after;
  };

  void compare_sequences();
  /// `is_reshuffled` if a setting for all parts has changed.
  void carry_parts(const Metrics& old_fingerprint, const Metrics& fingerprint, bool is_reshuffled);
  void compare_batches();
  [[nodiscard]] std::string consequence() const;

  std::string dataset_;  ///< Quoted.
  SampleOrder old_order_;
  SampleOrder new_order_;
  BatchStart next_;    ///< In the old order.
  std::int64_t step_;  ///< As the program counts them.
  std::vector<Setting> settings_;
  std::vector<std::string> restarted_parts_;
};

/// The refusal of a record that `Position::from_record` rejects.
std::string unknown_position(std::string_view dataset, const Metrics& record,
                             const std::string& resumed_from);

}  // namespace baton::detail
