#pragma once

#include "checkpoint/format/layout.hpp"
#include "hdf5/hdf5.hpp"

namespace baton::detail {

/// Registers a file driver that keeps what HDF5 writes in a Layout. HDF5's own core driver would
/// also allocate the space of every dataset.
Hdf5Handle register_memory_driver();

/// File access properties that send a new file to `layout`, which must outlive it.
Hdf5Handle access_into(hid_t driver, Layout& layout);

}  // namespace baton::detail
