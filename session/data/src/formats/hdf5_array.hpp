#pragma once

#include <string>
#include <vector>

#include "core/file_system.hpp"
#include "data/table.hpp"
#include "hdf5/hdf5.hpp"

// One HDF5 dataset as a table of one column. Callers hold a QuietHdf5, and add to each Error which
// file and dataset it is about.
namespace baton::detail {

/// For reading, and without a lock, which NFS and Lustre may refuse.
Hdf5Handle open_hdf5_file(const Path& path);

/// The names that lead to a field of a dataset's records, from the outermost. None for a dataset
/// that has no fields.
using FieldPath = std::vector<std::string>;

/// Those of the fields that are no records themselves.
std::vector<FieldPath> hdf5_fields(hid_t file, const std::string& dataset_name);

/// A dataset, or one field of it, that has been found to hold samples that Baton can read.
struct Hdf5Array {
  Hdf5Array(hid_t file, const std::string& dataset_name, FieldPath field_path);

  FieldPath field;
  Hdf5Handle dataset;
  Hdf5Handle record_type;  ///< The dataset's own.
  Hdf5Handle field_type;
  /// Makes the library give only the field, as it is stored.
  Hdf5Handle read_type;
  Hdf5Handle creation;
  /// The file with the values. Behind an external link, that is not the one that was opened.
  Path path;
  /// The file that was opened, and the dataset's name in it.
  Path entry;
  std::string name;
  /// The dataset's own. A field that is an array adds its dimensions to the column's.
  Dimensions shape;
  std::int64_t size = 0;
  /// Strings of a fixed length are arrays of bytes here.
  Column column;
  bool is_big_endian = false;
};

/// The column as programs get it. No table needs `array` to last.
TablePtr hdf5_table(const Hdf5Array& array);

/// The column as it is stored. Chooses one of the ways below, or reading in place.
TablePtr hdf5_stored_table(const Hdf5Array& array);

/// For values that only the library can find: a chunked or compact dataset.
TablePtr hdf5_chunk_table(const Hdf5Array& array);

/// For strings and rows of varying length.
TablePtr hdf5_heap_table(const Hdf5Array& array);

/// For strings of a fixed length, which `bytes` has with their padding.
TablePtr hdf5_padded_text_table(const Hdf5Array& array, const TablePtr& bytes);

/// Opens and joins a virtual dataset's sources. The library would read a missing one as zeros.
TablePtr hdf5_virtual_table(const Hdf5Array& array);

/// Throws Error if MATLAB's or netCDF's own readers would give other values than are stored.
void check_conventions(hid_t dataset);

/// Whether it only stands for a dimension of a netCDF file, and has no values.
bool is_netcdf_dimension(hid_t dataset);

/// Whether its writer chose a value for the chunks that were never written.
bool is_sparse_by_design(const Hdf5Array& array);

/// Turns the values that netCDF's conventions mark as missing into nulls.
TablePtr with_missing_values(const Hdf5Array& array, TablePtr stored);

}  // namespace baton::detail
