#pragma once

#include <string_view>

#include "core/file_system.hpp"
#include "data/table.hpp"

// IDX is the format of MNIST: two zero bytes, a type code, the number of dimensions, a 32-bit
// extent for each, and then the values. All of it is big-endian.
namespace baton::detail {

/// Whether contents that start with `head` are meant to be IDX.
bool is_idx(std::string_view head);

/// The first dimension counts the samples. Throws Error, naming the path and the cause.
TablePtr open_idx(const Path& path, const std::vector<std::string>& columns = {});

}  // namespace baton::detail
