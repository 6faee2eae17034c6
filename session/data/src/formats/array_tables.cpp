#include <algorithm>
#include <cstring>

#include "formats/array_file.hpp"
#include "formats/chunked_table.hpp"

namespace baton::detail {
namespace {

std::vector<Column> columns_of(const std::vector<Field>& fields) {
  std::vector<Column> columns;
  columns.reserve(fields.size());
  for (const Field& field : fields) columns.push_back(field.column);
  return columns;
}

class StridedTable final : public ArrayTable {
 public:
  StridedTable(RandomAccessPtr contents, std::int64_t size, std::int64_t stride,
               std::vector<Field> fields)
      : ArrayTable(size, columns_of(fields)),
        contents_(std::move(contents)),
        stride_(static_cast<std::size_t>(stride)),
        fields_(std::move(fields)) {}

  void fill(std::size_t column, Rows rows, std::span<std::byte> into) const override {
    constexpr std::size_t kMostBuffered = std::size_t{1} << 16U;
    const Field& field = fields_[column];
    const std::size_t width = field.column.sample_bytes();
    const std::size_t longest_run = stride_ == width ? rows.size() : kMostBuffered / stride_;
    for (std::size_t first = 0; first < rows.size();) {
      std::size_t end = first + 1;
      while (end < rows.size() && end - first < longest_run && rows[end] == rows[end - 1] + 1)
        ++end;
      read_run(field.offset + (rows[first] * static_cast<std::int64_t>(stride_)), width,
               into.subspan(first * width, (end - first) * width));
      first = end;
    }
    make_native(into.first(rows.size() * width), field.column.type, field.is_big_endian);
  }

  [[nodiscard]] bool reads_storage() const override { return !contents_->is_in_memory(); }

 private:
  /// Consecutive samples, in one read.
  void read_run(std::int64_t offset, std::size_t width, std::span<std::byte> into) const {
    const std::size_t count = into.size() / width;
    if (count == 1 || stride_ == width) {
      contents_->read(offset, into);
      return;
    }
    std::vector<std::byte> stored(((count - 1) * stride_) + width);
    contents_->read(offset, stored);
    for (std::size_t index = 0; index < count; ++index) {
      std::memcpy(&into[index * width], &stored[index * stride_], width);
    }
  }

  RandomAccessPtr contents_;
  std::size_t stride_;
  std::vector<Field> fields_;
};

/// Whole samples: enough to read a page at a time, if that makes a chunk of at most 1 MiB.
Dimensions chunk_shape_for(const Column& column) {
  const std::int64_t most = (1 << 20) / static_cast<std::int64_t>(column.sample_bytes());
  Dimensions shape = column.sample_shape;
  shape.insert(shape.begin(), std::clamp(most, std::int64_t{1}, kPageSize / size_of(column.type)));
  return shape;
}

/// Where a sample's value that is number `index` in C order lies in Fortran order.
std::int64_t fortran_index(std::int64_t index, const Dimensions& shape) {
  std::int64_t result = 0;
  for (std::size_t dimension = shape.size(); dimension-- > 0;) {
    result = (result * shape[dimension]) + (index % shape[dimension]);
    index /= shape[dimension];
  }
  return result;
}

class FortranTable final : public ChunkedTable {
 public:
  FortranTable(RandomAccessPtr contents, std::int64_t size, const Field& field)
      : ChunkedTable(size, field.column, chunk_shape_for(field.column), field.is_big_endian),
        contents_(std::move(contents)),
        offset_(field.offset) {}

  [[nodiscard]] bool reads_storage() const override { return !contents_->is_in_memory(); }

 private:
  void load(const Dimensions& corner, Chunk& chunk) const override {
    const Column& column = columns().front();
    const std::int64_t width = size_of(column.type);
    const std::int64_t values = static_cast<std::int64_t>(column.sample_bytes()) / width;
    const std::int64_t rows = filled_shape(corner).front();
    std::vector<std::byte> across(static_cast<std::size_t>(rows * width));
    for (std::int64_t value = 0; value < values; ++value) {
      const std::int64_t first = (fortran_index(value, column.sample_shape) * size()) + corner[0];
      contents_->read(offset_ + (first * width), across);
      for (std::int64_t row = 0; row < rows; ++row) {
        std::memcpy(chunk.memory.get() + (((row * values) + value) * width),
                    across.data() + (row * width), static_cast<std::size_t>(width));
      }
    }
  }

  RandomAccessPtr contents_;
  std::int64_t offset_;
};

}  // namespace

TablePtr strided_table(RandomAccessPtr contents, std::int64_t size, std::int64_t stride,
                       std::vector<Field> fields) {
  return std::make_shared<StridedTable>(std::move(contents), size, stride, std::move(fields));
}

TablePtr fortran_table(RandomAccessPtr contents, std::int64_t size, const Field& field) {
  return std::make_shared<FortranTable>(std::move(contents), size, field);
}

}  // namespace baton::detail
