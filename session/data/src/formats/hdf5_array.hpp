#pragma once

#include <string>

#include "core/file_system.hpp"
#include "data/table.hpp"
#include "hdf5/hdf5.hpp"

// One HDF5 dataset as a table of one column. Callers hold a QuietHdf5, and add to each Error which
// file and dataset it is about.
namespace baton::detail {

/// For reading, and without a lock, which NFS and Lustre may refuse.
Hdf5Handle open_hdf5_file(const Path& path);

/// A dataset that has been found to hold samples that Baton can read.
struct Hdf5Array {
  Hdf5Array(hid_t file, const std::string& dataset_name);

  Hdf5Handle dataset;
  Hdf5Handle stored_type;
  Hdf5Handle creation;
  /// The file with the values. Behind an external link, that is not the one that was opened.
  Path path;
  /// The file that was opened, and the dataset's name in it.
  Path entry;
  std::string name;
  std::int64_t size = 0;
  Column column;
  bool is_big_endian = false;
};

/// Chooses one of the ways below, or reading in place. The table does not need `array` to last.
TablePtr hdf5_table(const Hdf5Array& array);

/// For values that only the library can find: a chunked or compact dataset.
TablePtr hdf5_chunk_table(const Hdf5Array& array);

/// Opens and joins a virtual dataset's sources. The library would read a missing one as zeros.
TablePtr hdf5_virtual_table(const Hdf5Array& array);

}  // namespace baton::detail
