#include <fmt/core.h>
#include <libdeflate.h>

#include <algorithm>
#include <new>

#include "formats/array_file.hpp"
#include "formats/chunked_table.hpp"
#include "formats/hdf5_reader.hpp"

namespace baton::detail {
namespace {

constexpr std::string_view kRead = "read it";

/// The boxes in which a dataset is loaded, and who undoes their filters.
struct Plan {
  Dimensions chunk_shape;
  /// The filters, if Baton undoes them itself. If there are none here, the library does it all.
  std::vector<H5Z_filter_t> own_filters{};
};

Plan plan_for(const Hdf5Array& array) {
  // Whole samples that lie unfiltered are read a page at a time, however large their chunk.
  const auto sample_bytes = static_cast<std::int64_t>(array.column.sample_bytes());
  Dimensions page = array.column.sample_shape;
  page.insert(page.begin(), std::max<std::int64_t>(1, kPageSize / sample_bytes));
  const Coordinates extents = chunk_extents(array);
  if (extents.empty()) return {page};

  Dimensions shape = page;
  std::ranges::copy(extents, shape.begin());
  const std::vector<H5Z_filter_t> filters = filters_of(array.creation);
  if (filters.empty() && std::equal(page.begin() + 1, page.end(), shape.begin() + 1)) return {page};

  const auto record_bytes = static_cast<std::int64_t>(H5Tget_size(array.record_type));
  const std::int64_t records = element_count({extents.begin(), extents.end()}).value_or(0);
  if (records == 0 || records > kMostBytesAtOnce / record_bytes) {
    throw Error(fmt::format(
        "it has chunks of {}, and the limit is 1 GiB. Save it with a few samples in each.",
        describe(array.column.type, shape)));
  }
  unsigned options = 0;  // The only one leaves the chunks at the edges unfiltered.
  checked(H5Pget_chunk_opts(array.creation, &options), kRead);
  const bool is_one_number = array.field.empty() && record_bytes == size_of(array.column.type);
  const bool is_usual = filters == std::vector{H5Z_FILTER_DEFLATE} ||
                        filters == std::vector{H5Z_FILTER_SHUFFLE, H5Z_FILTER_DEFLATE};
  return is_usual && is_one_number && options == 0 ? Plan{shape, filters} : Plan{shape};
}

/// Whether `packed` is sound zlib data that fills `into` exactly.
bool inflate_whole(ByteView packed, std::span<std::byte> into) {
  thread_local const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)>
      state{libdeflate_alloc_decompressor(), libdeflate_free_decompressor};
  if (!state) throw std::bad_alloc{};
  return libdeflate_zlib_decompress(state.get(), packed.data(), packed.size(), into.data(),
                                    into.size(), nullptr) == LIBDEFLATE_SUCCESS;
}

class Hdf5ChunkTable final : public ChunkedTable {
 public:
  Hdf5ChunkTable(const Hdf5Array& array, Plan plan)
      : ChunkedTable(array.size, array.column, std::move(plan.chunk_shape), array.is_big_endian),
        own_filters_(std::move(plan.own_filters)),
        rank_(std::ssize(array.shape)),
        reader_(array) {}

  [[nodiscard]] bool reads_from_any_thread() const override { return reader_.is_thread_safe(); }
  [[nodiscard]] bool reads_storage() const override { return true; }

 private:
  /// Without the dimensions of a field that is an array.
  [[nodiscard]] Coordinates coordinates_of(const Dimensions& extents) const {
    return {extents.begin(), extents.begin() + rank_};
  }

  void load(const Dimensions& corner, Chunk& chunk) const override {
    reader_.check_written(coordinates_of(corner), filled_shape(corner).front());
    reader_.read(corner.front(), [&](hid_t dataset) {
      if (!load_directly(dataset, corner, chunk)) load_by_library(dataset, corner, chunk);
    });
  }

  /// Inflates faster than the library does, and outside its lock. False for a chunk that is out of
  /// the ordinary: never written, or stored with a filter skipped.
  bool load_directly(hid_t dataset, const Dimensions& corner, Chunk& chunk) const {
    if (own_filters_.empty()) return false;
    const Coordinates start = coordinates_of(corner);
    hsize_t size = 0;
    if (H5Dget_chunk_storage_size(dataset, start.data(), &size) < 0 || size == 0) return false;
    if (size > static_cast<hsize_t>(reader_.file_size()))
      throw Error("a chunk is larger than the file");
    const Chunk packed{static_cast<std::int64_t>(size)};
    std::uint32_t skipped = 0;
    void* const into = packed.memory.get();
#if H5_VERSION_GE(2, 0, 0)
    auto room = static_cast<std::size_t>(size);
    checked(H5Dread_chunk2(dataset, H5P_DEFAULT, start.data(), &skipped, into, &room), kRead);
    if (room != size) return false;
#else
    checked(H5Dread_chunk(dataset, H5P_DEFAULT, start.data(), &skipped, into), kRead);
#endif
    if (skipped != 0) return false;
    if (!inflate_whole(packed.bytes(), chunk.bytes())) throw Error("its gzip data is corrupt");
    chunk.is_shuffled = own_filters_.front() == H5Z_FILTER_SHUFFLE;
    return true;
  }

  void load_by_library(hid_t dataset, const Dimensions& corner, Chunk& chunk) const {
    const Coordinates whole = coordinates_of(chunk_shape());
    const Coordinates filled = coordinates_of(filled_shape(corner));
    const auto select = [&](hid_t space, const Coordinates& start) {
      checked(
          H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, filled.data(), nullptr),
          kRead);
    };
    const Hdf5Handle from{H5Dget_space(dataset), kRead};
    const Hdf5Handle to{H5Screate_simple(static_cast<int>(whole.size()), whole.data(), nullptr),
                        kRead};
    select(from, coordinates_of(corner));
    select(to, Coordinates(whole.size(), 0));
    // Where nothing was written and there is no fill value, the library leaves memory as it is.
    std::ranges::fill(chunk.bytes(), std::byte{0});
    checked(H5Dread(dataset, reader_.type(), to, from, H5P_DEFAULT, chunk.memory.get()), kRead);
  }

  std::vector<H5Z_filter_t> own_filters_;
  std::ptrdiff_t rank_;
  Hdf5Reader reader_;
};

}  // namespace

TablePtr hdf5_chunk_table(const Hdf5Array& array) {
  return std::make_shared<Hdf5ChunkTable>(array, plan_for(array));
}

}  // namespace baton::detail
