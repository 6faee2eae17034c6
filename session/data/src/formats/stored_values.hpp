#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "data/table.hpp"

// What all formats of arrays have in common.
namespace baton::detail {

/// The limit on one sample of a column, and on one chunk.
inline constexpr std::int64_t kMostBytesAtOnce = std::int64_t{1} << 30;

/// Why a column's samples cannot be read, as in "holds ...". Empty if they can.
std::string why_samples_unreadable(const Column& column);

/// Makes stored values fit to use: in this machine's byte order, and each bool 0 or 1.
void make_native(std::span<std::byte> values, ElementType type, bool is_big_endian);

}  // namespace baton::detail
