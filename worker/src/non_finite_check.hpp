#pragma once

#include <baton/state.hpp>

#include <cstdint>
#include <map>
#include <string>

namespace baton::detail {

/// A step's loss is measured before its update, so it can be finite while the weights that it
/// leaves are not. This looks at the weights themselves, except those behind `external` callbacks.
class NonFiniteCheck {
 public:
  /// Counts the values that are not finite to begin with, such as a mask's. Those are allowed.
  explicit NonFiniteCheck(const State& parts);

  /// Throws Error, naming the entry, if one under model/ has more of them now.
  void check(const State& parts, std::int64_t step) const;

 private:
  std::map<std::string, std::int64_t> allowed_;
};

}  // namespace baton::detail
