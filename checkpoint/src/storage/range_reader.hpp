#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

#include "checkpoint/storage/stored_checkpoint.hpp"
#include "checkpoint/storage/verified_file.hpp"

namespace baton::detail {

/// Bytes of one of a checkpoint's files.
struct ByteRange {
  std::int64_t file = 0;
  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::byte* into = nullptr;  ///< Null to verify them and keep nothing.
};

/// Keeps only a few files open, since a sharded checkpoint may have thousands.
class RangeReader {
 public:
  explicit RangeReader(const StoredCheckpoint& checkpoint) : checkpoint_(checkpoint) {}

  /// On several threads, if there is enough to read. Throws Damage.
  void read(std::span<const ByteRange> ranges);

 private:
  /// The bytes from `begin` up to `end` of the ranges, laid end to end.
  void read_range(std::span<const ByteRange> ranges, std::int64_t begin, std::int64_t end);
  VerifiedFile& file(std::int64_t number);

  const StoredCheckpoint& checkpoint_;
  std::map<std::int64_t, VerifiedFile> open_;
};

}  // namespace baton::detail
