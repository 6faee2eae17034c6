#include "checkpoint/src/body_writer.hpp"

#include <algorithm>
#include <future>
#include <utility>

#include "checkpoint/src/description.hpp"
#include "checkpoint/src/page_buffer.hpp"
#include "core/src/checksum.hpp"

namespace baton::detail {
namespace {

std::int64_t end_of(const Extent& extent) { return extent.offset + std::ssize(extent.bytes); }

ByteView slice(const Extent& extent, std::int64_t begin, std::int64_t end) {
  return extent.bytes.subspan(static_cast<std::size_t>(begin - extent.offset),
                              static_cast<std::size_t>(end - begin));
}

/// Presents stretches of the file as runs of whole, aligned pages.
class Assembler {
 public:
  Assembler(const Layout& layout, std::vector<Extent> extents)
      : layout_(layout), extents_(std::move(extents)) {
    std::erase_if(extents_, [](const Extent& extent) { return extent.bytes.empty(); });
    std::ranges::sort(extents_, {}, &Extent::offset);
  }

  /// Valid until the next call.
  std::vector<ByteView> window(std::int64_t begin, std::int64_t end) {
    spare_ = buffer_.take(end - begin);
    std::vector<ByteView> runs;
    for (const Extent& extent : overlapping(begin, end)) {
      const auto address = reinterpret_cast<std::intptr_t>(extent.bytes.data());
      const std::int64_t first = round_up(std::max(begin, extent.offset), kPageSize);
      const std::int64_t last = std::min(end, end_of(extent)) / kPageSize * kPageSize;
      if ((address - extent.offset) % kPageSize != 0 || last <= first) continue;
      if (begin < first) runs.push_back(assemble(begin, first));
      runs.push_back(slice(extent, first, last));
      begin = last;
    }
    if (begin < end) runs.push_back(assemble(begin, end));
    return runs;
  }

 private:
  [[nodiscard]] std::span<const Extent> overlapping(std::int64_t begin, std::int64_t end) const {
    return {std::ranges::upper_bound(extents_, begin, {}, end_of),
            std::ranges::lower_bound(extents_, end, {}, &Extent::offset)};
  }

  ByteView assemble(std::int64_t begin, std::int64_t end) {
    const auto run = spare_.first(static_cast<std::size_t>(end - begin));
    spare_ = spare_.subspan(run.size());
    std::ranges::fill(run, std::byte{0});
    const Pages& pages = layout_.metadata;
    for (auto page = pages.lower_bound(begin / kPageSize);
         page != pages.end() && page->first < end / kPageSize; ++page) {
      std::ranges::copy(page->second, run.begin() + ((page->first * kPageSize) - begin));
    }
    for (const Extent& extent : overlapping(begin, end)) {
      const std::int64_t first = std::max(begin, extent.offset);
      std::ranges::copy(slice(extent, first, std::min(end, end_of(extent))),
                        run.begin() + (first - begin));
    }
    return run;
  }

  const Layout& layout_;
  std::vector<Extent> extents_;
  PageBuffer buffer_;
  std::span<std::byte> spare_;
};

/// Appends the checksums of the blocks in the first `size` bytes of `runs`.
void add_checksums(const std::vector<ByteView>& runs, std::int64_t size,
                   std::vector<std::uint64_t>& blocks) {
  Checksummer checksummer;
  std::int64_t done = 0;
  for (ByteView run : runs) {
    while (!run.empty() && done < size) {
      const auto part = std::min({std::ssize(run), kBlockSize - (done % kBlockSize), size - done});
      checksummer.add(run.first(static_cast<std::size_t>(part)));
      run = run.subspan(static_cast<std::size_t>(part));
      done += part;
      if (done % kBlockSize == 0 || done == size) blocks.push_back(checksummer.finish());
    }
  }
}

}  // namespace

std::vector<std::uint64_t> write_body(File& file, std::int64_t start, const Layout& layout,
                                      std::vector<Extent> extents) {
  static_assert(kWindowSize % kBlockSize == 0);
  Assembler assembler{layout, std::move(extents)};
  std::vector<std::uint64_t> blocks;
  for (std::int64_t begin = 0; begin < layout.size; begin += kWindowSize) {
    const std::int64_t size = std::min(kWindowSize, layout.size - begin);
    const std::vector<ByteView> runs = assembler.window(begin, begin + round_up(size, kPageSize));
    // A direct write leaves the processor idle, so the checksums are worked out meanwhile.
    auto summing = std::async(size > kBlockSize ? std::launch::async : std::launch::deferred,
                              [&] { add_checksums(runs, size, blocks); });
    file.write(start + begin, runs);
    summing.get();
  }
  return blocks;
}

}  // namespace baton::detail
