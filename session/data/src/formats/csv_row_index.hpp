#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace baton::detail::csv {

/// Where every n-th row of a file starts. n doubles whenever the offsets would take more than
/// 16 MiB, or more than a 32nd of a file that is not tiny.
class RowIndex {
 public:
  /// The rows from `first_row` up to the next block's lie between these offsets.
  struct Block {
    std::int64_t first_row;
    std::int64_t begin;
    std::int64_t end;
  };

  explicit RowIndex(std::int64_t file_size)
      : file_size_(file_size),
        capacity_(2 * static_cast<std::size_t>(
                          std::clamp<std::int64_t>(file_size / 512, 2, std::int64_t{1} << 20U))) {}

  /// Notes the next row.
  void add(std::int64_t offset) {
    if (rows_++ % stride_ != 0) return;
    if (offsets_.size() == capacity_) {
      for (std::size_t i = 0; i < capacity_ / 2; ++i) offsets_[i] = offsets_[2 * i];
      offsets_.resize(capacity_ / 2);
      stride_ *= 2;
    }
    if (offsets_.size() == offsets_.capacity()) {
      offsets_.reserve(std::min(capacity_, (2 * offsets_.size()) + 1));
    }
    offsets_.push_back(offset);
  }

  [[nodiscard]] std::int64_t rows() const { return rows_; }

  [[nodiscard]] Block block_of(std::int64_t row) const {
    const auto block = static_cast<std::size_t>(row / stride_);
    return {row - (row % stride_), offsets_[block],
            block + 1 < offsets_.size() ? offsets_[block + 1] : file_size_};
  }

 private:
  std::int64_t file_size_;
  /// Even, so that the row which finds the index full is one to keep after the halving too.
  std::size_t capacity_;
  std::int64_t stride_ = 1;
  std::int64_t rows_ = 0;
  std::vector<std::int64_t> offsets_;
};

}  // namespace baton::detail::csv
