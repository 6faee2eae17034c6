#include "formats/hdf5_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/text.hpp"
#include "formats/array_file.hpp"

extern "C" {
#include <lzf.h>
}

namespace baton::detail {
namespace {

constexpr std::string_view kInspectChunks = "inspect its chunks";
constexpr H5Z_filter_t kLzfFilter = 32000;

LruCache<const Hdf5Handle>& open_datasets() {
  // Never destroyed, since a table may last until the process ends.
  static auto* const datasets = new LruCache<const Hdf5Handle>{descriptor_budget(256)};
  return *datasets;
}

/// Undoes h5py's LZF filter, whose third parameter is a guess at the unpacked size.
std::size_t unpack_lzf(unsigned flags, std::size_t count, const unsigned* parameters,
                       std::size_t packed_size, std::size_t* room, void** chunk) noexcept {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  const std::size_t stated = count > 2 ? parameters[2] : 0;
  std::size_t guess = std::max(stated, packed_size + 1);
  for (; guess < 2 * kMostBytesAtOnce; guess *= 2) {
    void* const unpacked = H5allocate_memory(guess, true);
    if (unpacked == nullptr) return 0;
    const unsigned size = lzf_decompress(*chunk, static_cast<unsigned>(packed_size), unpacked,
                                         static_cast<unsigned>(guess));
    const bool needs_room = size == 0 && errno == E2BIG;
    H5free_memory(size > 0 ? std::exchange(*chunk, unpacked) : unpacked);
    if (size > 0) *room = guess;
    if (!needs_room) return size;
  }
  return 0;
}

void register_lzf() {
  const H5Z_class2_t filter{H5Z_CLASS_T_VERS, kLzfFilter, 0,         1, "lzf",
                            nullptr,          nullptr,    unpack_lzf};
  checked(H5Zregister(&filter), "add the LZF filter");
}

bool has_chunk(hid_t dataset, const Coordinates& corner) {
  hsize_t size = 0;
  return H5Dget_chunk_storage_size(dataset, corner.data(), &size) >= 0 && size > 0;
}

std::string never_written(hsize_t row) {
  return fmt::format(
      "has a chunk at row {} that was never written. Finish writing the dataset, or resize it to "
      "the rows that were. If it is meant to be sparse, create it with an explicit fill value.",
      row);
}

/// Counting the chunks would walk their whole index, on every rank.
void probe_chunks(const Hdf5Array& array, const Coordinates& extents) {
  constexpr hsize_t kMostProbes = 1024;
  Coordinates counts;
  hsize_t total = 1;
  for (std::size_t dimension = 0; dimension < extents.size(); ++dimension) {
    const auto extent = static_cast<hsize_t>(array.shape[dimension]);
    counts.push_back((extent + extents[dimension] - 1) / extents[dimension]);
    total *= counts.back();
  }
  const hsize_t step = (total + kMostProbes - 1) / kMostProbes;
  Coordinates corner(extents.size());
  for (hsize_t number = total == 0 ? 0 : (total - 1) % step; number < total; number += step) {
    hsize_t rest = number;
    for (std::size_t dimension = extents.size(); dimension-- > 0; rest /= counts[dimension]) {
      corner[dimension] = rest % counts[dimension] * extents[dimension];
    }
    if (!has_chunk(array.dataset, corner)) throw Error("it " + never_written(corner.front()));
  }
}

}  // namespace

Coordinates chunk_extents(const Hdf5Array& array) {
  if (H5Pget_layout(array.creation) != H5D_CHUNKED) return {};
  Coordinates extents(array.shape.size());
  checked(H5Pget_chunk(array.creation, static_cast<int>(extents.size()), extents.data()),
          kInspectChunks);
  if (std::ranges::count(extents, 0) > 0) throw Error("its chunks are damaged. Copy it again.");
  return extents;
}

std::vector<H5Z_filter_t> filters_of(hid_t creation) {
  std::vector<H5Z_filter_t> filters;
  const auto count = static_cast<unsigned>(checked(H5Pget_nfilters(creation), kInspectChunks));
  for (unsigned index = 0; index < count; ++index) {
    std::array<char, 64> name{};
    filters.push_back(checked(H5Pget_filter2(creation, index, nullptr, nullptr, nullptr,
                                             name.size() - 1, name.data(), nullptr),
                              kInspectChunks));
    if (H5Zfilter_avail(filters.back()) > 0) continue;
    if (filters.back() != kLzfFilter) {
      throw Error(fmt::format(
          "it needs the filter {} (number {}), which this HDF5 library lacks. Save it with "
          "compression=\"gzip\" or none, or put the filter's plug-in in HDF5_PLUGIN_PATH.",
          quote(name.data()), filters.back()));
    }
    register_lzf();
  }
  return filters;
}

Hdf5Reader::Hdf5Reader(const Hdf5Array& array, std::size_t cache_bytes)
    : file_(array.path),
      entry_(array.entry),
      name_(array.name),
      type_(H5Tcopy(array.read_type), kInspectChunks),
      cache_bytes_(cache_bytes),
      required_chunks_(is_sparse_by_design(array) ? Coordinates{} : chunk_extents(array)),
      open_(open_datasets()) {
  checked(H5is_library_threadsafe(&is_thread_safe_), kInspectChunks);
  if (!required_chunks_.empty()) probe_chunks(array, required_chunks_);
}

void Hdf5Reader::read(std::int64_t row, const std::function<void(hid_t dataset)>& read) const {
  const QuietHdf5 quiet;
  try {
    read(*open_.get(0, 1, [&] {
      const Hdf5Handle access{H5Pcreate(H5P_DATASET_ACCESS), "open it"};
      checked(H5Pset_chunk_cache(access, cache_bytes_ >> 12U, cache_bytes_, 0), "open it");
      return std::make_shared<Hdf5Handle>(H5Dopen2(open_hdf5_file(entry_), name_.c_str(), access),
                                          "open it");
    }));
  } catch (const Error& error) {
    file_.check_size();
    throw Error(fmt::format("in {}, {} is unreadable near row {} ({}). Copy the file again.",
                            quote(entry_.string()), quote(name_), row, error.what()));
  }
  // The library takes whatever lies past the end of a file for zeros.
  file_.check_size();
}

void Hdf5Reader::check_written(Coordinates corner, std::int64_t count) const {
  if (required_chunks_.empty()) return;
  hsize_t& row = corner.front();
  const hsize_t end = row + static_cast<hsize_t>(count);
  read(static_cast<std::int64_t>(row), [&](hid_t dataset) {
    row -= row % required_chunks_.front();
    while (row < end && has_chunk(dataset, corner)) row += required_chunks_.front();
  });
  if (row < end) {
    throw Error(
        fmt::format("in {}, {} {}", quote(entry_.string()), quote(name_), never_written(row)));
  }
}

}  // namespace baton::detail
