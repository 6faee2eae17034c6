#include "formats/chunked_table.hpp"

#include <algorithm>
#include <cstring>

#include "formats/array_file.hpp"

namespace baton::detail {
namespace {

/// Steps `index` to the next in C order, over the dimensions from 1 up to `end`. False at the last.
bool advance(Dimensions& index, const Dimensions& steps, const Dimensions& shape, std::size_t end) {
  for (std::size_t dimension = end; dimension-- > 1;) {
    index[dimension] += steps[dimension];
    if (index[dimension] < shape[dimension]) return true;
    index[dimension] = 0;
  }
  return false;
}

/// Copies `count` values of `width` bytes, from the one numbered `first`.
void copy_values(const Chunk& chunk, std::int64_t first, std::int64_t count, std::int64_t width,
                 std::byte* into) {
  const std::byte* const values = chunk.memory.get();
  if (!chunk.is_shuffled) {
    std::memcpy(into, values + (first * width), static_cast<std::size_t>(count * width));
    return;
  }
  const std::int64_t plane_size = static_cast<std::int64_t>(chunk.size) / width;
  for (std::int64_t byte = 0; byte < width; ++byte) {
    const std::byte* const plane = values + (byte * plane_size) + first;
    for (std::int64_t index = 0; index < count; ++index)
      into[(index * width) + byte] = plane[index];
  }
}

}  // namespace

Chunk::Chunk(std::int64_t byte_count)
    : size(static_cast<std::size_t>(byte_count)), memory(new std::byte[size]) {}

ChunkedTable::ChunkedTable(std::int64_t size, Column column, Dimensions chunk_shape,
                           bool is_big_endian)
    : ArrayTable(size, {std::move(column)}),
      shape_(columns().front().sample_shape),
      chunk_shape_(std::move(chunk_shape)),
      chunk_values_(element_count(chunk_shape_).value()),
      is_big_endian_(is_big_endian),
      cached_(block_cache()) {
  shape_.insert(shape_.begin(), size);
  for (std::size_t dimension = 1; dimension < shape_.size(); ++dimension) {
    chunks_per_row_ *= ((shape_[dimension] - 1) / chunk_shape_[dimension]) + 1;
  }
}

void ChunkedTable::fill(std::size_t column, Rows rows, std::span<std::byte> into) const {
  const std::vector<RequestedRow> sorted = in_row_order(rows);
  const auto chunk_row_of = [&](const RequestedRow& requested) {
    return requested.row / chunk_shape_.front();
  };
  for (auto next = sorted.begin(); next != sorted.end();) {
    const auto end =
        std::ranges::upper_bound(next, sorted.end(), chunk_row_of(*next), {}, chunk_row_of);
    read_chunk_row({next, end}, into);
    next = end;
  }
  make_native(into.first(rows.size() * columns()[column].sample_bytes()), columns()[column].type,
              is_big_endian_);
}

Blocks ChunkedTable::blocks() const {
  // Stored orders depend on this. It keeps the list of blocks short.
  constexpr std::int64_t kLeastBlockBytes = std::int64_t{1} << 20;
  const std::int64_t across = chunks_per_row_ * chunk_bytes();
  // Storage reads no less than a page anyway.
  if (chunk_shape_.front() == 1 || across <= kPageSize || size() == 0) return {};
  const std::int64_t joined = std::max<std::int64_t>(kLeastBlockBytes / across, 1);
  const std::int64_t rows = joined * chunk_shape_.front();
  Blocks all{.largest = joined * (across + (chunks_per_row_ * kBlockEntryBytes))};
  for (std::int64_t first = 0; first < size(); first += rows)
    all.ends.push_back(std::min(first + rows, size()));
  all.bytes = all.largest * std::ssize(all.ends);
  return all;
}

std::int64_t ChunkedTable::chunk_bytes() const {
  return chunk_values_ * size_of(columns().front().type);
}

Dimensions ChunkedTable::filled_shape(const Dimensions& corner) const {
  Dimensions filled = chunk_shape_;
  for (std::size_t dimension = 0; dimension < filled.size(); ++dimension) {
    filled[dimension] = std::min(filled[dimension], shape_[dimension] - corner[dimension]);
  }
  return filled;
}

std::shared_ptr<const Chunk> ChunkedTable::fetch(std::int64_t number,
                                                 const Dimensions& corner) const {
  const auto make = [&] {
    auto chunk = std::make_shared<Chunk>(chunk_bytes());
    load(corner, *chunk);
    return chunk;
  };
  // A chunk of one sample is not needed again in this epoch.
  if (chunk_shape_.front() == 1) return make();
  return std::static_pointer_cast<const Chunk>(
      cached_.get(number, chunk_bytes() + kBlockEntryBytes, make));
}

std::vector<ChunkedTable::Run> ChunkedTable::runs_at(const Dimensions& corner) const {
  if (std::equal(shape_.begin() + 1, shape_.end(), chunk_shape_.begin() + 1)) {
    return {{0, 0, chunk_values_ / chunk_shape_.front()}};
  }
  const Dimensions filled = filled_shape(corner);
  const Dimensions ones(filled.size(), 1);
  Dimensions index(filled.size(), 0);
  std::vector<Run> runs;
  do {
    Run run{0, 0, filled.back()};
    for (std::size_t dimension = 1; dimension < index.size(); ++dimension) {
      run.in_chunk = (run.in_chunk * chunk_shape_[dimension]) + index[dimension];
      run.in_sample = (run.in_sample * shape_[dimension]) + corner[dimension] + index[dimension];
    }
    if (!runs.empty() && runs.back().in_chunk + runs.back().count == run.in_chunk &&
        runs.back().in_sample + runs.back().count == run.in_sample) {
      runs.back().count += run.count;
    } else {
      runs.push_back(run);
    }
  } while (advance(index, ones, filled, index.size() - 1));
  return runs;
}

void ChunkedTable::read_chunk_row(std::span<const RequestedRow> rows,
                                  std::span<std::byte> into) const {
  const std::int64_t width = size_of(columns().front().type);
  const std::size_t sample_bytes = columns().front().sample_bytes();
  const std::int64_t row_values = chunk_values_ / chunk_shape_.front();
  const std::int64_t chunk_row = rows.front().row / chunk_shape_.front();
  Dimensions corner(shape_.size(), 0);
  corner.front() = chunk_row * chunk_shape_.front();
  std::int64_t number = chunk_row * chunks_per_row_;
  do {
    const std::shared_ptr<const Chunk> chunk = fetch(number++, corner);
    const std::vector<Run> runs = runs_at(corner);
    for (const auto [row, slot] : rows) {
      const std::int64_t first = (row - corner.front()) * row_values;
      std::byte* const sample = &into[slot * sample_bytes];
      for (const Run& run : runs) {
        copy_values(*chunk, first + run.in_chunk, run.count, width,
                    sample + (run.in_sample * width));
      }
    }
  } while (advance(corner, chunk_shape_, shape_, shape_.size()));
}

}  // namespace baton::detail
