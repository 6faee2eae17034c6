#pragma once

#include <baton/dataset.hpp>

#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.hpp"
#include "data/table.hpp"
#include "formats/array_file.hpp"

namespace baton::detail {

enum class FileFormat : std::uint8_t {
  hdf5,
  npy,
  npz,
  idx,
  csv,
  parquet,
  arrow_file,
  arrow_stream,
  json_lines
};

/// Whether Apache Arrow decodes it.
inline bool is_columnar(FileFormat format) { return format >= FileFormat::parquet; }

/// By the file's content. Throws Error for any other format, and names it if it is known.
FileFormat recognize(const Path& path);

/// Throws Error, naming the format, unless the file may be bare tokens. It has `size` bytes, and
/// starts with `head`. Only signs that tokens would not show by chance count.
void check_is_flat(const Path& path, std::string_view head, std::int64_t size, bool takes_text);

/// For a format that is neither CSV nor columnar. It needs no index.
TablePtr open_arrays(const Path& path, FileFormat format, const std::vector<std::string>& columns);

/// Whether the file has HDF5's signature, at its start or after a user block.
bool is_hdf5(const Path& path);

/// The datasets at the paths `columns`, or all, side by side. Their first dimension counts the
/// samples. Throws Error, naming the file, the dataset and the cause.
TablePtr open_hdf5(const Path& path, const std::vector<std::string>& columns);

// NumPy's format for one array: a signature, a version, the header's length, a Python dictionary
// with the array's type, order and shape, and then the values.

/// Whether contents that start with `head` are meant to be a .npy file.
bool is_npy(std::string_view head);

ArrayHeader read_npy_header(ArrayFile& file);

/// The first dimension counts the samples, and a structured array's fields are columns. Throws
/// Error, naming the path and the cause.
TablePtr open_npy(const Path& path, const std::vector<std::string>& columns = {});

/// A zip archive of .npy files: the arrays or fields in `columns`, or all, side by side. Throws
/// Error, naming the file, the array and the cause.
TablePtr open_npz(const Path& path, const std::vector<std::string>& columns);

// IDX is the format of MNIST: two zero bytes, a type code, the number of dimensions, a 32-bit
// extent for each, and then the values. All of it is big-endian.

/// Whether contents that start with `head` are meant to be IDX.
bool is_idx(std::string_view head);
/// Whether `head` has a sound IDX header, for contents of `size` bytes if that is known.
bool is_whole_idx(std::string_view head, std::optional<std::int64_t> size);

/// The first dimension counts the samples. Throws Error, naming the path and the cause.
TablePtr open_idx(const Path& path, const std::vector<std::string>& columns = {});

/// As `Dataset::tokens`, once the files are found. Throws Error, naming the file or the option, and
/// the cause.
TablePtr open_tokens(const std::vector<Path>& files, const TokenOptions& options);

}  // namespace baton::detail
