#pragma once

#include <baton/count.hpp>

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <vector>

namespace baton {

/// An array's extents as an argument, slowest first: `{784, 10}`, or a range of any integers.
struct Shape {
  Shape() = default;
  Shape(std::initializer_list<Count> list) : extents(list.begin(), list.end()) {}

  template <std::ranges::input_range Range>
    requires std::integral<std::ranges::range_value_t<Range>>
  Shape(const Range& range) {
    for (const auto extent : range) extents.push_back(Count{extent});
  }

  std::vector<std::int64_t> extents;
};

}  // namespace baton
