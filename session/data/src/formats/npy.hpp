#pragma once

#include <string_view>

#include "formats/array_file.hpp"

// NumPy's format for one array: a signature, a version, the header's length, a Python dictionary
// with the array's type, order and shape, and then the values.
namespace baton::detail {

/// Whether contents that start with `head` are meant to be a .npy file.
bool is_npy(std::string_view head);

ArrayHeader read_npy_header(ArrayFile& file);

/// The first dimension counts the samples, and a structured array's fields are columns. Throws
/// Error, naming the path and the cause.
TablePtr open_npy(const Path& path, const std::vector<std::string>& columns = {});

}  // namespace baton::detail
