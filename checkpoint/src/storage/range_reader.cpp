#include "checkpoint/storage/range_reader.hpp"

#include <algorithm>
#include <iterator>

#include "storage/parallel_read.hpp"
#include "storage/verified_file.hpp"

namespace baton::detail {

RangeReader::RangeReader(const StoredCheckpoint& checkpoint) : checkpoint_(checkpoint) {}
RangeReader::~RangeReader() = default;

void RangeReader::read(const ByteRange& range) {
  if (range.into == nullptr) {
    file(range.file).verify(range.offset, range.size);
  } else {
    file(range.file).read(range.offset, {range.into, static_cast<std::size_t>(range.size)});
  }
}

void RangeReader::read(std::span<const ByteRange> ranges) {
  std::int64_t total = 0;
  for (const ByteRange& range : ranges) total += range.size;
  read_in_shares(total, [&](int share, int shares) {
    RangeReader spare{checkpoint_};
    const std::int64_t each = (total / shares) + 1;
    (share == 0 ? *this : spare).read_share(ranges, each * share, each * (share + 1));
  });
}

void RangeReader::read_share(std::span<const ByteRange> ranges, std::int64_t begin,
                             std::int64_t end) {
  for (const auto& [number, offset, size, into] : ranges) {
    const std::int64_t first = std::max<std::int64_t>(begin, 0);
    const std::int64_t count = std::min(end, size) - first;
    begin -= size;
    end -= size;
    if (count > 0) read({number, offset + first, count, into == nullptr ? nullptr : into + first});
  }
}

VerifiedFile& RangeReader::file(std::int64_t number) {
  constexpr std::size_t kMostOpen = 8;
  if (open_.size() >= kMostOpen && !open_.contains(number)) open_.erase(std::prev(open_.end()));
  const FileRecord& record = checkpoint_.index().files.at(static_cast<std::size_t>(number));
  auto& file = open_[number];
  if (!file) file = std::make_unique<VerifiedFile>(checkpoint_.source(), record);
  return *file;
}

}  // namespace baton::detail
