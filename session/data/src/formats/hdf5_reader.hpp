#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/hdf5_array.hpp"
#include "random_access.hpp"

namespace baton::detail {

using Coordinates = std::vector<hsize_t>;

/// The extents of a dataset's chunks. Empty if it has none.
Coordinates chunk_extents(const Hdf5Array& array);

/// In the order of writing. Throws Error if the library lacks one.
std::vector<H5Z_filter_t> filters_of(hid_t creation);

/// Lets a table read a dataset through the library. Datasets share a few descriptors, and reopen
/// when they must. It never lets the library make up a chunk that was not written, unless the
/// writer chose a value for those.
class Hdf5Reader {
 public:
  /// Looks for up to 1024 chunks, spread from the first to the last, and throws Error if one is
  /// missing. The library keeps `cache_bytes` of the dataset's chunks.
  explicit Hdf5Reader(const Hdf5Array& array, std::size_t cache_bytes = 0);

  /// Passes the open dataset to `read`, and adds the file, the dataset and `row` to its Error.
  void read(std::int64_t row, const std::function<void(hid_t dataset)>& read) const;
  /// Throws Error if a chunk is missing among `count` rows from `corner`, which is a chunk's
  /// corner in the other dimensions.
  void check_written(Coordinates corner, std::int64_t count) const;

  /// The type to read with.
  [[nodiscard]] hid_t type() const { return type_; }
  [[nodiscard]] std::int64_t file_size() const { return file_.size(); }
  [[nodiscard]] bool is_thread_safe() const { return is_thread_safe_; }

 private:
  PooledFile file_;
  Path entry_;
  std::string name_;
  Hdf5Handle type_;
  std::size_t cache_bytes_;
  Coordinates required_chunks_;  ///< Their extents, if all must have been written.
  hbool_t is_thread_safe_ = false;
  LruCache<const Hdf5Handle>::Partition open_;
};

}  // namespace baton::detail
