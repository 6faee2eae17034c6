#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "core/text.hpp"
#include "data/table.hpp"
#include "formats/derived_table.hpp"
#include "formats/hdf5_array.hpp"

namespace baton::detail {
namespace {

constexpr std::string_view kInspectSources = "inspect its sources";
constexpr std::string_view kAdvice = "Open the sources themselves, or copy it to a plain dataset.";

struct RowRange {
  std::int64_t begin;
  std::int64_t count;
};

/// A source's rows, in groups of one size that each make a sample.
class RegroupedTable final : public DerivedTable {
 public:
  using DerivedTable::DerivedTable;

  [[nodiscard]] Values read(std::size_t column, Rows rows) const override {
    const std::int64_t group = source().size() / size();
    std::vector<std::int64_t> members(rows.size() * static_cast<std::size_t>(group));
    auto next = members.begin();
    for (const std::int64_t row : rows) {
      std::iota(next, next + group, row * group);
      next += group;
    }
    Values values = source().read(column, members);
    values.item_bytes = columns()[column].sample_bytes();
    return values;
  }

  [[nodiscard]] Blocks blocks() const override {
    Blocks blocks = source().blocks();
    const std::int64_t group = source().size() / size();
    for (std::int64_t& end : blocks.ends) end = (end + group - 1) / group;
    blocks.ends.erase(std::ranges::unique(blocks.ends).begin(), blocks.ends.end());
    if (!blocks.ends.empty())
      blocks.largest = std::max(blocks.largest, blocks.bytes / std::ssize(blocks.ends));
    return blocks;
  }
};

/// The rows of `array` that a selection takes. Throws Error unless they are whole and consecutive.
RowRange rows_of(hid_t selection, const Hdf5Array& array) {
  if (H5Sget_select_type(selection) == H5S_SEL_ALL) return {0, array.size};
  const Dimensions& shape = array.shape;
  const std::int64_t row_values = element_count({shape.begin() + 1, shape.end()}).value();

  std::array<hsize_t, H5S_MAX_RANK> first{};
  std::array<hsize_t, H5S_MAX_RANK> last{};
  const auto is_inside = [](std::int64_t extent, hsize_t at) { return std::cmp_less(at, extent); };
  const bool fits = H5Sget_simple_extent_ndims(selection) == std::ssize(shape) &&
                    H5Sget_select_bounds(selection, first.data(), last.data()) >= 0 &&
                    std::equal(shape.begin(), shape.end(), last.begin(), is_inside);
  const RowRange rows{static_cast<std::int64_t>(first[0]),
                      static_cast<std::int64_t>(last[0] - first[0] + 1)};
  if (!fits || H5Sget_select_npoints(selection) != rows.count * row_values) {
    throw Error(fmt::format("it is not mapped as a run of whole rows within {}. {}",
                            describe(array.column.type, shape), kAdvice));
  }
  return rows;
}

/// A source's name, in which HDF5 doubles each percent sign.
template <typename Getter>
std::string name_from(const Getter& get, hid_t creation, std::size_t index) {
  std::string name(
      static_cast<std::size_t>(checked(get(creation, index, nullptr, 0), kInspectSources)), 0);
  checked(get(creation, index, name.data(), name.size() + 1), kInspectSources);
  for (std::size_t at = name.find("%%"); at != std::string::npos; at = name.find("%%", at + 1)) {
    name.erase(at, 1);
  }
  return name;
}

/// Looks where the library would, so that a folder may be moved or linked to.
Path locate(const Path& source, const Path& virtual_file) {
  if (source == ".") return virtual_file;
  std::error_code ignored;
  const Path relative = source.is_absolute() ? source.filename() : source;
  for (const Path& path :
       {virtual_file.parent_path() / source, virtual_file.parent_path() / relative, relative,
        std::filesystem::canonical(virtual_file, ignored).parent_path() / relative}) {
    if (file_system().status(path).type == FileType::regular) return path;
  }
  throw Error("that file is missing. Put it beside this one.");
}

TablePtr open_source(const Hdf5Array& whole, const Hdf5Array& source, hid_t selection,
                     std::int64_t size) {
  if (H5Pget_layout(source.creation) == H5D_VIRTUAL) {
    throw Error(fmt::format("that is virtual too. {}", kAdvice));
  }
  const auto [begin, count] = rows_of(selection, source);
  if (source.column.type != whole.column.type || source.column.kind != whole.column.kind ||
      source.column.list_depth != whole.column.list_depth || count % size != 0 ||
      static_cast<std::size_t>(count / size) * source.column.sample_bytes() !=
          whole.column.sample_bytes()) {
    throw Error(fmt::format("that has {} rows of {} for {} rows of {}. {}", count,
                            source.column.describe_type(), size, whole.column.describe_type(),
                            kAdvice));
  }
  return std::make_shared<RegroupedTable>(
      slice_table(hdf5_stored_table(source), begin, begin + count), size, whole.column);
}

NamedTable open_mapping(const Hdf5Array& array, std::size_t index, std::int64_t size) {
  const std::string file = name_from(H5Pget_virtual_filename, array.creation, index);
  const std::string dataset = name_from(H5Pget_virtual_dsetname, array.creation, index);
  try {
    const Hdf5Array source{open_hdf5_file(locate(file, array.path)), dataset, array.field};
    const Hdf5Handle selection{H5Pget_virtual_srcspace(array.creation, index), kInspectSources};
    return {file, open_source(array, source, selection, size)};
  } catch (const Error& error) {
    throw Error(fmt::format("it is virtual, and takes rows from {} in {}, but {}", quote(dataset),
                            quote(file), error.what()));
  }
}

}  // namespace

TablePtr hdf5_virtual_table(const Hdf5Array& array) {
  if (array.size == 0) return memory_table(nullptr, 0, array.column);
  std::size_t count = 0;
  checked(H5Pget_virtual_count(array.creation, &count), kInspectSources);
  std::vector<std::pair<RowRange, std::size_t>> mappings;
  for (std::size_t index = 0; index < count; ++index) {
    const Hdf5Handle selection{H5Pget_virtual_vspace(array.creation, index), kInspectSources};
    if (H5Sget_select_npoints(selection) == 0) continue;
    mappings.emplace_back(rows_of(selection, array), index);
  }
  std::ranges::sort(mappings, {}, [](const auto& mapping) { return mapping.first.begin; });

  std::vector<NamedTable> parts;
  std::int64_t covered = 0;
  for (const auto& [rows, index] : mappings) {
    if (rows.begin > covered) break;
    if (rows.begin < covered) {
      throw Error(
          fmt::format("it is virtual, and row {} has two sources. {}", rows.begin, kAdvice));
    }
    parts.push_back(open_mapping(array, index, rows.count));
    covered += rows.count;
  }
  if (covered < array.size) {
    throw Error(fmt::format("it is virtual, and row {} has no source. {}", covered, kAdvice));
  }
  return join_tables(parts);
}

}  // namespace baton::detail
