#include "formats/strided_table.hpp"

#include <cstring>

#include "formats/stored_values.hpp"

namespace baton::detail {
namespace {

std::vector<Column> columns_of(const std::vector<Field>& fields) {
  std::vector<Column> columns;
  columns.reserve(fields.size());
  for (const Field& field : fields) columns.push_back(field.column);
  return columns;
}

class StridedTable final : public Table {
 public:
  StridedTable(RandomAccessPtr contents, std::int64_t size, std::int64_t stride,
               std::vector<Field> fields)
      : Table(size, columns_of(fields)),
        contents_(std::move(contents)),
        stride_(static_cast<std::size_t>(stride)),
        fields_(std::move(fields)) {}

  void read(std::size_t column, Rows rows, std::span<std::byte> into) const override {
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

}  // namespace

TablePtr strided_table(RandomAccessPtr contents, std::int64_t size, std::int64_t stride,
                       std::vector<Field> fields) {
  return std::make_shared<StridedTable>(std::move(contents), size, stride, std::move(fields));
}

}  // namespace baton::detail
