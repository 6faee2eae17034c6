#pragma once

#include <baton/element.hpp>

#include <cstdint>

#include "hdf5/handle.hpp"

// These call HDF5, under the rule for threads in handle.hpp. The caller owns the result.
namespace baton::detail {

/// The HDF5 type of a numeric element as it is in memory, spelled as h5py spells it.
Hdf5Handle hdf5_type(ElementType type);

/// UTF-8 text of at most `size` bytes, which must be at least 1.
Hdf5Handle hdf5_string_type(std::int64_t size);

}  // namespace baton::detail
