#include "storage/range_reader.hpp"

#include <algorithm>
#include <iterator>

#include "storage/parallel_read.hpp"

namespace baton::detail {

void RangeReader::read(std::span<const ByteRange> ranges) {
  std::int64_t total = 0;
  for (const ByteRange& range : ranges) total += range.size;
  read_in_shares(total, [&](int share, int shares) {
    RangeReader spare{checkpoint_};
    const std::int64_t each = (total / shares) + 1;
    (share == 0 ? *this : spare).read_range(ranges, each * share, each * (share + 1));
  });
}

void RangeReader::read_range(std::span<const ByteRange> ranges, std::int64_t begin,
                             std::int64_t end) {
  for (const auto& [number, offset, size, into] : ranges) {
    const std::int64_t first = std::max<std::int64_t>(begin, 0);
    const std::int64_t count = std::min(end, size) - first;
    begin -= size;
    end -= size;
    if (count <= 0) continue;
    if (into == nullptr) {
      file(number).verify(offset + first, count);
    } else {
      file(number).read(offset + first, {into + first, static_cast<std::size_t>(count)});
    }
  }
}

VerifiedFile& RangeReader::file(std::int64_t number) {
  constexpr std::size_t kMostOpen = 8;
  if (open_.size() >= kMostOpen && !open_.contains(number)) open_.erase(std::prev(open_.end()));
  const FileRecord& record = checkpoint_.index().files.at(static_cast<std::size_t>(number));
  return open_.try_emplace(number, checkpoint_.folder(), record).first->second;
}

}  // namespace baton::detail
