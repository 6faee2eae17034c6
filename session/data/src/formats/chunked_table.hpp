#pragma once

#include <memory>

#include "block_cache.hpp"
#include "data/table.hpp"
#include "row_order.hpp"

namespace baton::detail {

/// The stored values of a box in an array, in C order. One at the array's edge has the full size.
struct Chunk {
  explicit Chunk(std::int64_t byte_count);

  [[nodiscard]] std::span<std::byte> bytes() const { return {memory.get(), size}; }

  std::size_t size;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would first fill it with zeros
  std::unique_ptr<std::byte[]> memory;
  /// Whether the first bytes of all values come first, then the second bytes, and so on.
  bool is_shuffled = false;
};

/// One column that can only be loaded a chunk at a time. A read loads each chunk that it needs
/// once, and leaves it in the block cache.
class ChunkedTable : public ArrayTable {
 public:
  /// `chunk_shape` starts with the number of samples, and is within `kMostBytesAtOnce`.
  ChunkedTable(std::int64_t size, Column column, Dimensions chunk_shape, bool is_big_endian);

  void fill(std::size_t column, Rows rows, std::span<std::byte> into) const final;
  [[nodiscard]] Blocks blocks() const final;

 protected:
  [[nodiscard]] const Dimensions& chunk_shape() const { return chunk_shape_; }
  /// The extents of the part of the chunk at `corner` that lies in the array.
  [[nodiscard]] Dimensions filled_shape(const Dimensions& corner) const;

 private:
  /// Values that are consecutive both in a chunk's row and in a sample.
  struct Run {
    std::int64_t in_chunk;
    std::int64_t in_sample;
    std::int64_t count;
  };

  /// Fills in the chunk whose first value has the index `corner`.
  virtual void load(const Dimensions& corner, Chunk& chunk) const = 0;

  [[nodiscard]] std::shared_ptr<const Chunk> fetch(std::int64_t number,
                                                   const Dimensions& corner) const;
  [[nodiscard]] std::int64_t chunk_bytes() const;
  [[nodiscard]] std::vector<Run> runs_at(const Dimensions& corner) const;
  /// Reads rows that all lie in the same chunks.
  void read_chunk_row(std::span<const RequestedRow> rows, std::span<std::byte> into) const;

  Dimensions shape_;
  Dimensions chunk_shape_;
  std::int64_t chunk_values_;
  std::int64_t chunks_per_row_ = 1;
  bool is_big_endian_;
  BlockCache::Partition cached_;
};

}  // namespace baton::detail
