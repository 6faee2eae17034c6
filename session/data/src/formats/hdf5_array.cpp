#include "formats/hdf5_array.hpp"

#include <fmt/core.h>

#include <array>

#include "formats/array_file.hpp"
#include "hdf5/hdf5.hpp"

namespace baton::detail {
namespace {

constexpr std::string_view kInspect = "inspect it";

Path file_of(hid_t object) {
  std::string name(static_cast<std::size_t>(checked(H5Fget_name(object, nullptr, 0), kInspect)), 0);
  checked(H5Fget_name(object, name.data(), name.size() + 1), kInspect);
  return name;
}

std::string_view words_for(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_STRING:
      return "strings";
    case H5T_COMPOUND:
      return "compound records or complex numbers";
    case H5T_VLEN:
      return "rows of varying length";
    default:
      return "values of an unusual type";
  }
}

ElementType element_type_for(hid_t stored) {
  const H5T_class_t family = H5Tget_class(stored);
  if (family == H5T_ENUM) {
    if (H5Tequal(stored, hdf5_type(ElementType::boolean)) > 0) return ElementType::boolean;
    return element_type_for(Hdf5Handle{H5Tget_super(stored), kInspect});
  }
  if (family == H5T_INTEGER || family == H5T_FLOAT) {
    const Hdf5Handle little{H5Tcopy(stored), kInspect};
    checked(H5Tset_order(little, H5T_ORDER_LE), kInspect);
    for (int code = 0; code <= static_cast<int>(ElementType::long_double); ++code) {
      const auto type = static_cast<ElementType>(code);
      if (H5Tequal(little, hdf5_type(type)) > 0) return type;
    }
  }
  throw Error(
      fmt::format("it holds {}, and a column is a plain array of integers, floats or bools.",
                  words_for(stored)));
}

Dimensions shape_of(hid_t dataset) {
  const Hdf5Handle space{H5Dget_space(dataset), kInspect};
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int rank = checked(H5Sget_simple_extent_dims(space, extents.data(), nullptr), kInspect);
  return {extents.begin(), extents.begin() + rank};
}

bool was_written(hid_t dataset) {
  // Asking for the status walks the index of all chunks, so first try the first one.
  const std::array<hsize_t, H5S_MAX_RANK> origin{};
  hsize_t size = 0;
  if (H5Dget_chunk_storage_size(dataset, origin.data(), &size) >= 0 && size > 0) return true;
  H5D_space_status_t status{};
  checked(H5Dget_space_status(dataset, &status), kInspect);
  return status != H5D_SPACE_STATUS_NOT_ALLOCATED;
}

TablePtr contiguous_table(const Hdf5Array& array) {
  if (H5Pget_external_count(array.creation) != 0) {
    throw Error("it keeps its values in raw files outside. Copy them in with h5repack.");
  }
  const auto file = std::make_shared<PooledFile>(array.path);
  const auto stride = static_cast<std::int64_t>(array.column.sample_bytes());
  const auto offset = array.size == 0 ? 0 : static_cast<std::int64_t>(H5Dget_offset(array.dataset));
  if (offset < 0 || offset > file->size() - (array.size * stride)) {
    throw Error("its values lie past the end of the file. Copy or download that again.");
  }
  return strided_table(file, array.size, stride, {{array.column, offset, array.is_big_endian}});
}

}  // namespace

Hdf5Handle open_hdf5_file(const Path& path) {
  const Hdf5Handle access{H5Pcreate(H5P_FILE_ACCESS), "make access properties"};
  checked(H5Pset_file_locking(access, false, true), "turn off locking");
  // Baton caches chunks itself. Without a cache, HDF5 also reads just a part of a plain chunk.
  checked(H5Pset_cache(access, 0, 0, 0, 0), "turn off its cache");
  try {
    return {H5Fopen(std::filesystem::absolute(path).c_str(), H5F_ACC_RDONLY, access),
            "open the file"};
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}. Check that its writer has closed it, or copy it again.", error.what()));
  }
}

Hdf5Array::Hdf5Array(hid_t file, const std::string& dataset_name)
    : dataset(H5Dopen2(file, dataset_name.c_str(), H5P_DEFAULT), "open it, or what it links to"),
      stored_type(H5Dget_type(dataset), kInspect),
      creation(H5Dget_create_plist(dataset), kInspect),
      path(file_of(dataset)),
      entry(file_of(file)),
      name(dataset_name) {
  const ElementType type = element_type_for(stored_type);
  const Dimensions shape = shape_of(dataset);
  if (shape.empty()) throw Error("it is a single value, and a column has a row for each sample.");
  if (!element_count(shape)) {
    throw Error(
        fmt::format("it claims to be {}, which no file could hold.", describe(type, shape)));
  }
  size = shape.front();
  column = {kOnlyColumn, type, {shape.begin() + 1, shape.end()}};
  is_big_endian = H5Tget_order(stored_type) == H5T_ORDER_BE;
  if (const std::string fault = why_samples_unreadable(column); !fault.empty()) {
    throw Error(fmt::format("it {}.", fault));
  }
}

TablePtr hdf5_table(const Hdf5Array& array) {
  const H5D_layout_t layout = checked(H5Pget_layout(array.creation), kInspect);
  if (layout == H5D_VIRTUAL) return hdf5_virtual_table(array);
  if (array.size > 0 && !was_written(array.dataset)) {
    throw Error("it was created, but no values were written to it. Check what wrote the file.");
  }
  return layout == H5D_CONTIGUOUS ? contiguous_table(array) : hdf5_chunk_table(array);
}

}  // namespace baton::detail
