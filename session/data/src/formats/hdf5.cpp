#include <fmt/core.h>

#include <algorithm>

#include "core/files.hpp"
#include "core/text.hpp"
#include "formats/formats.hpp"
#include "formats/hdf5_array.hpp"

namespace baton::detail {
namespace {

constexpr std::size_t kMostNames = 10'000;
constexpr std::ptrdiff_t kMostDepth = 32;

struct Listing {
  /// Of datasets, and of links that lead nowhere, which may be meant as datasets.
  std::vector<std::string> names;
  bool is_whole = true;
};

bool is_other_than_dataset(hid_t file, const std::string& name) {
  const hid_t id = H5Oopen(file, name.c_str(), H5P_DEFAULT);
  if (id < 0) return false;
  const Hdf5Handle object{id, "open an object"};
  return H5Iget_type(object) != H5I_DATASET || is_netcdf_dimension(object);
}

Listing list_datasets(hid_t file) {
  const auto add = [](hid_t /*group*/, const char* name, const H5L_info_t* /*link*/,
                      void* out) noexcept -> herr_t {
    std::vector<std::string>& names = static_cast<Listing*>(out)->names;
    names.emplace_back(name);
    return names.size() > kMostNames || std::ranges::count(names.back(), '/') > kMostDepth ? 1 : 0;
  };
  Listing listing;
  listing.is_whole =
      checked(H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, add, &listing), "list its contents") == 0;
  std::erase_if(listing.names, [&](const auto& name) { return is_other_than_dataset(file, name); });
  return listing;
}

std::vector<std::string> all_datasets(hid_t file) {
  Listing listing = list_datasets(file);
  if (!listing.is_whole) {
    throw Error(
        fmt::format("it has over {} objects, or groups over {} deep. Name the datasets to read in "
                    "OpenOptions::columns; each needs a row for every sample.",
                    kMostNames, kMostDepth));
  }
  if (listing.names.empty()) throw Error("it holds no datasets. Check what wrote it.");
  return std::move(listing.names);
}

[[noreturn]] void fail_with_choices(hid_t file, std::string_view cause) {
  throw Error(fmt::format("{} OpenOptions::columns can choose among its datasets: {}.", cause,
                          quote_list(list_datasets(file).names)));
}

bool has_link(hid_t file, const std::string& name) {
  return H5Lexists(file, name.c_str(), H5P_DEFAULT) > 0;
}

using NamedColumns = std::vector<std::pair<std::string, TablePtr>>;

/// `wanted` names a dataset, or some fields of one.
NamedColumns open_named(hid_t file, const std::string& wanted) {
  std::string dataset = wanted;
  while (!has_link(file, dataset) && dataset.find('/') != std::string::npos) {
    dataset.erase(dataset.rfind('/'));
  }
  if (!has_link(file, dataset) || is_other_than_dataset(file, dataset)) {
    fail_with_choices(file, fmt::format("it has no dataset {}.", quote(wanted)));
  }
  NamedColumns columns;
  std::vector<std::string> names;
  try {
    for (FieldPath& field : hdf5_fields(file, dataset)) {
      std::string& name = names.emplace_back(dataset);
      for (const std::string& part : field) name += "/" + part;
      if (!is_within(name, wanted)) continue;
      columns.emplace_back(name, hdf5_table(Hdf5Array{file, dataset, std::move(field)}));
    }
  } catch (const Error& error) {
    const std::string_view cause = error.what();
    fail_with_choices(file, fmt::format("{}: {}{}", quote(names.empty() ? dataset : names.back()),
                                        cause, cause.ends_with('.') ? "" : "."));
  }
  if (columns.empty()) {
    throw Error(
        fmt::format("there is no {}. That dataset has {}.", quote(wanted), quote_list(names)));
  }
  return columns;
}

TablePtr open_columns(hid_t file, const std::vector<std::string>& names) {
  NamedColumns parts;
  for (const std::string& name : names) {
    for (auto& column : open_named(file, name)) parts.push_back(std::move(column));
    const std::int64_t expected = parts.front().second->size();
    if (const std::int64_t size = parts.back().second->size(); size != expected) {
      fail_with_choices(file,
                        fmt::format("{} has {} rows, but {} has {}, and columns need one length.",
                                    quote(names.front()), expected, quote(name), size));
    }
  }
  return zip_tables(parts);
}

}  // namespace

bool is_hdf5(const Path& path) {
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1A\n";
  constexpr std::int64_t kLeastUserBlock = 512;
  constexpr std::int64_t kMostUserBlock = std::int64_t{1} << 16;
  const std::unique_ptr<File> file = file_system().open(path, OpenMode::read);
  for (std::int64_t at = 0; at <= kMostUserBlock; at = std::max(kLeastUserBlock, 2 * at)) {
    if (read_text(*file, at, std::ssize(kSignature)) == kSignature) return true;
  }
  return false;
}

TablePtr open_hdf5(const Path& path, const std::vector<std::string>& columns) {
  const QuietHdf5 quiet;
  try {
    const Hdf5Handle file = open_hdf5_file(path);
    return open_columns(file, columns.empty() ? all_datasets(file) : columns);
  } catch (const Error& error) {
    throw Error(fmt::format("in {}, {}", quote(path.string()), error.what()));
  }
}

}  // namespace baton::detail
