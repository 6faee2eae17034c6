#pragma once

#include <vector>

#include "data/table.hpp"
#include "random_access.hpp"

namespace baton::detail {

/// A column, and where its first sample lies.
struct Field {
  Column column;
  std::int64_t offset = 0;
  bool is_big_endian = false;
};

/// Samples that each lie in one piece, `stride` bytes after the one before. They may overlap.
/// Reading one fetches only its own bytes. All must lie within `contents`.
TablePtr strided_table(RandomAccessPtr contents, std::int64_t size, std::int64_t stride,
                       std::vector<Field> fields);

}  // namespace baton::detail
