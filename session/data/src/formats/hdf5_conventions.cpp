#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/text.hpp"
#include "formats/derived_table.hpp"
#include "formats/hdf5_array.hpp"

// Attributes by which MATLAB and netCDF give stored values another meaning.
namespace baton::detail {
namespace {

constexpr std::string_view kReadAttribute = "read an attribute";

bool has_attribute(hid_t dataset, const char* name) { return H5Aexists(dataset, name) > 0; }

/// Its values as `type`, end to end. Empty unless it has numbers.
template <typename Value>
std::vector<Value> attribute_values(hid_t dataset, const char* name, ElementType type) {
  if (!has_attribute(dataset, name)) return {};
  const Hdf5Handle attribute{H5Aopen(dataset, name, H5P_DEFAULT), kReadAttribute};
  const H5T_class_t family = H5Tget_class(Hdf5Handle{H5Aget_type(attribute), kReadAttribute});
  const hssize_t count =
      H5Sget_simple_extent_npoints(Hdf5Handle{H5Aget_space(attribute), kReadAttribute});
  if ((family != H5T_INTEGER && family != H5T_FLOAT) || count <= 0) return {};
  std::vector<Value> values(static_cast<std::size_t>(count * size_of(type)) / sizeof(Value));
  checked(H5Aread(attribute, hdf5_type(type), values.data()), kReadAttribute);
  return values;
}

std::vector<double> attribute_numbers(hid_t dataset, const char* name) {
  return attribute_values<double>(dataset, name, ElementType::float64);
}

/// Empty unless it is one string of a fixed length, as netCDF writes text.
std::string attribute_text(hid_t dataset, const char* name) {
  if (!has_attribute(dataset, name)) return {};
  const Hdf5Handle attribute{H5Aopen(dataset, name, H5P_DEFAULT), kReadAttribute};
  const Hdf5Handle type{H5Aget_type(attribute), kReadAttribute};
  if (H5Tget_class(type) != H5T_STRING || H5Tis_variable_str(type) != 0 ||
      H5Sget_simple_extent_npoints(Hdf5Handle{H5Aget_space(attribute), kReadAttribute}) != 1) {
    return {};
  }
  std::string text(H5Tget_size(type), '\0');
  checked(H5Aread(attribute, type, text.data()), kReadAttribute);
  return text;
}

bool is_netcdf_variable(hid_t dataset) {
  return H5Aexists_by_name(dataset, "/", "_NCProperties", H5P_DEFAULT) > 0 ||
         has_attribute(dataset, "_Netcdf4Coordinates") || has_attribute(dataset, "_Netcdf4Dimid");
}

bool has_fill_value(hid_t creation) {
  H5D_fill_value_t status{};
  H5D_fill_time_t time{};
  return H5Pfill_value_defined(creation, &status) >= 0 && status == H5D_FILL_VALUE_USER_DEFINED &&
         H5Pget_fill_time(creation, &time) >= 0 && time != H5D_FILL_TIME_NEVER;
}

/// False also for NaN, which needs no mark.
bool can_hold(ElementType type, double number) {
  if (type > ElementType::uint64) return !std::isnan(number);
  const bool is_signed = to_string(type).starts_with("int");
  const double end = std::ldexp(1.0, static_cast<int>(size_of(type) * 8) - (is_signed ? 1 : 0));
  // A 64-bit number near the end is rounded up to it.
  const bool is_below_end = size_of(type) == 8 ? number <= end : number < end;
  return number == std::floor(number) && number >= (is_signed ? -end : 0) && is_below_end;
}

using Marker = std::vector<std::byte>;

/// The stored values that stand for a missing one.
std::vector<Marker> missing_markers(const Hdf5Array& array) {
  const ElementType type = array.column.type;
  const std::int64_t width = size_of(type);
  std::vector<Marker> markers;
  for (const char* name : {"_FillValue", "missing_value"}) {
    const Marker all = attribute_values<std::byte>(array.dataset, name, type);
    auto next = all.begin();
    for (const double number : attribute_numbers(array.dataset, name)) {
      if (can_hold(type, number)) markers.emplace_back(next, next + width);
      next += width;
    }
  }
  // netCDF has a default for each type, but tells readers to ignore that of bytes.
  if (width > 1 && !has_attribute(array.dataset, "_FillValue") && has_fill_value(array.creation) &&
      is_netcdf_variable(array.dataset)) {
    Marker& marker = markers.emplace_back(static_cast<std::size_t>(width));
    checked(H5Pget_fill_value(array.creation, hdf5_type(type), marker.data()), kReadAttribute);
  }
  return markers;
}

class MarkedTable final : public DerivedTable {
 public:
  MarkedTable(const TablePtr& stored, std::vector<Marker> markers)
      : DerivedTable(stored, stored->size(), stored->columns().front()),
        markers_(std::move(markers)),
        null_(Column{"", columns().front().type, {}}) {
    null_.add_nulls(columns().front().type, 1);
  }

  [[nodiscard]] Values read(std::size_t column, Rows rows) const override {
    Values values = source().read(column, rows);
    for (std::size_t at = 0; at < values.bytes.size(); at += null_.item_bytes) {
      const auto number = std::span{values.bytes}.subspan(at, null_.item_bytes);
      const auto is_it = [&](const Marker& marker) { return std::ranges::equal(marker, number); };
      if (std::ranges::none_of(markers_, is_it)) continue;
      std::ranges::copy(null_.bytes, number.begin());
      values.nulls.push_back(static_cast<std::int64_t>(at));
    }
    return values;
  }

 private:
  std::vector<Marker> markers_;
  Values null_;
};

}  // namespace

void check_conventions(hid_t dataset) {
  if (has_attribute(dataset, "MATLAB_class")) {
    throw Error(
        "it is a MATLAB array, which is stored with its dimensions in reverse. Save it with a row "
        "for each sample: h5py's `file[name][()].T` has MATLAB's shape, and numpy.save writes it.");
  }
  const auto differs = [&](const char* name, double neutral) {
    const std::vector<double> numbers = attribute_numbers(dataset, name);
    return std::ranges::count(numbers, neutral) != std::ssize(numbers);
  };
  if (differs("scale_factor", 1) || differs("add_offset", 0) ||
      lower_case(attribute_text(dataset, "_Unsigned")).starts_with("true")) {
    throw Error(
        "it is packed by netCDF's conventions, with scale_factor, add_offset or _Unsigned. Save it "
        "unpacked, as xarray's `open_dataset(path).drop_encoding().to_netcdf(other)` does.");
  }
}

bool is_netcdf_dimension(hid_t dataset) {
  return attribute_text(dataset, "NAME")
      .starts_with("This is a netCDF dimension but not a netCDF variable");
}

bool is_sparse_by_design(const Hdf5Array& array) {
  // netCDF and PyTables set a fill value whether or not the writer asked for one.
  const bool is_pytables =
      has_attribute(array.dataset, "CLASS") && has_attribute(array.dataset, "TITLE");
  return has_fill_value(array.creation) && !is_pytables &&
         (!is_netcdf_variable(array.dataset) || has_attribute(array.dataset, "_FillValue"));
}

TablePtr with_missing_values(const Hdf5Array& array, TablePtr stored) {
  const H5T_class_t family = H5Tget_class(array.record_type);
  if (family != H5T_INTEGER && family != H5T_FLOAT) return stored;
  std::vector<Marker> markers = missing_markers(array);
  if (markers.empty()) return stored;
  return std::make_shared<MarkedTable>(stored, std::move(markers));
}

}  // namespace baton::detail
