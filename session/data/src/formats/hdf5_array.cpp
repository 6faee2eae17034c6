#include "formats/hdf5_array.hpp"

#include <fmt/core.h>

#include <array>
#include <memory>
#include <span>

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

using FieldNames = std::span<const std::string>;

unsigned member_index(hid_t record, const std::string& name) {
  return static_cast<unsigned>(checked(H5Tget_member_index(record, name.c_str()), kInspect));
}

Hdf5Handle member_type(hid_t record, const std::string& name) {
  return {H5Tget_member_type(record, member_index(record, name)), kInspect};
}

Hdf5Handle type_at(hid_t type, FieldNames field) {
  if (field.empty()) return {H5Tcopy(type), kInspect};
  return type_at(member_type(type, field.front()), field.subspan(1));
}

std::size_t offset_in_record(hid_t type, FieldNames field) {
  if (field.empty()) return 0;
  return H5Tget_member_offset(type, member_index(type, field.front())) +
         offset_in_record(member_type(type, field.front()), field.subspan(1));
}

/// Records that have nothing but the field.
Hdf5Handle narrowed_type(hid_t field_type, FieldNames field) {
  if (field.empty()) return {H5Tcopy(field_type), kInspect};
  const Hdf5Handle inner = narrowed_type(field_type, field.subspan(1));
  Hdf5Handle record{H5Tcreate(H5T_COMPOUND, H5Tget_size(inner)), kInspect};
  checked(H5Tinsert(record, field.front().c_str(), 0, inner), kInspect);
  return record;
}

void add_field_paths(hid_t type, const FieldPath& outer, std::vector<FieldPath>& paths) {
  if (H5Tget_class(type) != H5T_COMPOUND || outer.size() == kMostDimensions) {
    paths.push_back(outer);
    return;
  }
  const auto count = static_cast<unsigned>(checked(H5Tget_nmembers(type), kInspect));
  for (unsigned index = 0; index < count; ++index) {
    const std::unique_ptr<char, herr_t (*)(void*)> name{H5Tget_member_name(type, index),
                                                        H5free_memory};
    if (!name) throw_hdf5_error(kInspect);
    FieldPath path = outer;
    path.emplace_back(name.get());
    add_field_paths(Hdf5Handle{H5Tget_member_type(type, index), kInspect}, path, paths);
  }
}

Hdf5Handle dataset_named(hid_t file, const std::string& name) {
  return {H5Dopen2(file, name.c_str(), H5P_DEFAULT), "open it, or what it links to"};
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
      "it holds values of an unusual type, and a column has numbers, bools, strings or lists of "
      "numbers.");
}

/// Completes `array.column`, which so far has the shape of the dataset's rows.
void describe_values(hid_t type, Hdf5Array& array) {
  Column& column = array.column;
  const H5T_class_t family = H5Tget_class(type);
  if (family == H5T_ARRAY) {
    std::array<hsize_t, H5S_MAX_RANK> extents{};
    const int rank = checked(H5Tget_array_dims2(type, extents.data()), kInspect);
    column.sample_shape.insert(column.sample_shape.end(), extents.begin(), extents.begin() + rank);
    describe_values(Hdf5Handle{H5Tget_super(type), kInspect}, array);
    return;
  }
  if ((family == H5T_STRING || family == H5T_VLEN) && !column.sample_shape.empty()) {
    throw Error(
        "it holds several strings or lists in each row, and a column has one. Save it with one "
        "dimension.");
  }
  if (family == H5T_STRING) {
    if (H5Tis_variable_str(type) > 0) {
      column.kind = Column::Kind::text;
    } else {
      column.sample_shape = {static_cast<std::int64_t>(H5Tget_size(type))};
    }
    return;
  }
  if (family == H5T_VLEN) column.list_depth = 1;
  const Hdf5Handle number{family == H5T_VLEN ? H5Tget_super(type) : H5Tcopy(type), kInspect};
  column.type = element_type_for(number);
  array.is_big_endian = H5Tget_order(number) == H5T_ORDER_BE;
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

/// Whether each sample lies in one piece, where `record_type` says. That type describes memory,
/// where a string or a list of varying length has another size than in the file.
bool is_strided(const Hdf5Array& array) {
  if (H5Pget_layout(array.creation) != H5D_CONTIGUOUS) return false;
  return array.field.empty() ||
         (array.shape.size() == 1 && H5Tdetect_class(array.record_type, H5T_VLEN) == 0 &&
          H5Dget_storage_size(array.dataset) ==
              static_cast<hsize_t>(array.size) * H5Tget_size(array.record_type));
}

TablePtr contiguous_table(const Hdf5Array& array) {
  const auto file = std::make_shared<PooledFile>(array.path);
  const auto stride = static_cast<std::int64_t>(
      array.field.empty() ? array.column.sample_bytes() : H5Tget_size(array.record_type));
  const auto offset = array.size == 0 ? 0 : static_cast<std::int64_t>(H5Dget_offset(array.dataset));
  if (offset < 0 || offset > file->size() - (array.size * stride)) {
    throw Error("its values lie past the end of the file. Copy or download that again.");
  }
  const auto in_record =
      static_cast<std::int64_t>(offset_in_record(array.record_type, array.field));
  return strided_table(file, array.size, stride,
                       {{array.column, offset + in_record, array.is_big_endian}});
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

std::vector<FieldPath> hdf5_fields(hid_t file, const std::string& dataset_name) {
  std::vector<FieldPath> paths;
  add_field_paths(Hdf5Handle{H5Dget_type(dataset_named(file, dataset_name)), kInspect}, {}, paths);
  return paths;
}

Hdf5Array::Hdf5Array(hid_t file, const std::string& dataset_name, FieldPath field_path)
    : field(std::move(field_path)),
      dataset(dataset_named(file, dataset_name)),
      record_type(H5Dget_type(dataset), kInspect),
      field_type(type_at(record_type, field)),
      read_type(narrowed_type(field_type, field)),
      creation(H5Dget_create_plist(dataset), kInspect),
      path(file_of(dataset)),
      entry(file_of(file)),
      name(dataset_name),
      shape(shape_of(dataset)) {
  check_conventions(dataset);
  if (shape.empty()) throw Error("it is a single value, and a column has a row for each sample.");
  size = shape.front();
  column = {kOnlyColumn, ElementType::uint8, {shape.begin() + 1, shape.end()}};
  describe_values(field_type, *this);
  Dimensions whole = column.sample_shape;
  whole.insert(whole.begin(), size);
  if (!element_count(whole)) {
    throw Error(
        fmt::format("it claims to be {}, which no file could hold.", describe(column.type, whole)));
  }
  if (const std::string fault = why_samples_unreadable(column); !fault.empty()) {
    throw Error(fmt::format("it {}.", fault));
  }
}

TablePtr hdf5_table(const Hdf5Array& array) {
  TablePtr stored = hdf5_stored_table(array);
  if (H5Tget_class(array.field_type) == H5T_STRING && array.column.is_array()) {
    return hdf5_padded_text_table(array, stored);
  }
  return with_missing_values(array, std::move(stored));
}

TablePtr hdf5_stored_table(const Hdf5Array& array) {
  const H5D_layout_t layout = checked(H5Pget_layout(array.creation), kInspect);
  if (layout == H5D_VIRTUAL) return hdf5_virtual_table(array);
  if (array.size > 0 && !was_written(array.dataset)) {
    throw Error("it was created, but no values were written to it. Check what wrote the file.");
  }
  if (H5Pget_external_count(array.creation) != 0) {
    throw Error("it keeps its values in raw files outside. Copy them in with h5repack.");
  }
  if (!array.column.is_array()) return hdf5_heap_table(array);
  return is_strided(array) ? contiguous_table(array) : hdf5_chunk_table(array);
}

}  // namespace baton::detail
