#pragma once

#include <concepts>
#include <cstdint>
#include <limits>

namespace baton {

/// A count or an offset as an argument. It takes any integer type, inside braces too, where
/// std::int64_t would reject a std::size_t as narrowing. Larger values saturate.
class Count {
 public:
  constexpr Count() = default;

  template <std::integral Integer>
  constexpr Count(Integer value) : value_(static_cast<std::int64_t>(value)) {
    if (std::unsigned_integral<Integer> && value_ < 0) {
      value_ = std::numeric_limits<std::int64_t>::max();
    }
  }

  constexpr operator std::int64_t() const { return value_; }

 private:
  std::int64_t value_ = 0;
};

}  // namespace baton
