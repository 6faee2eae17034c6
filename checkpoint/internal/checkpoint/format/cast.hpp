#pragma once

#include <baton/element.hpp>

#include <cstddef>
#include <span>

// Converts elements from one type to another. Pure functions, for any thread. No bytes need be
// aligned.
namespace baton::detail {

/// Whether it is a float of 16 bits or more.
bool is_wide_float(ElementType type);

/// For wide floats and float8.
void to_doubles(ElementType type, std::span<const std::byte> bytes, std::span<double> into);
/// For wide floats. It rounds to the nearest.
void from_doubles(std::span<const double> values, ElementType type, std::span<std::byte> into);

/// From one integer type to another, or from one float to another of 16 to 64 bits. A float8 is no
/// target, since it needs a scale.
bool can_cast(ElementType from, ElementType to);

/// Returns whether every value is in the range of `to`. With an empty `into` it only checks that.
bool cast_elements(ElementType from, std::span<const std::byte> bytes, ElementType to,
                   std::span<std::byte> into);

}  // namespace baton::detail
