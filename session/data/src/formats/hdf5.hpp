#pragma once

#include <string>
#include <vector>

#include "core/file_system.hpp"
#include "data/table.hpp"

namespace baton::detail {

/// Whether the file has HDF5's signature, at its start or after a user block.
bool is_hdf5(const Path& path);

/// The datasets at the paths `columns`, or all, side by side. Their first dimension counts the
/// samples. Throws Error, naming the file, the dataset and the cause.
TablePtr open_hdf5(const Path& path, const std::vector<std::string>& columns);

}  // namespace baton::detail
