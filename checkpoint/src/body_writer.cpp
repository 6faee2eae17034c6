#include "checkpoint/src/body_writer.hpp"

#include <algorithm>
#include <future>
#include <utility>

#include "checkpoint/src/description.hpp"
#include "core/src/checksum.hpp"

namespace baton::detail {
namespace {

std::int64_t end_of(const Extent& extent) { return extent.offset + std::ssize(extent.bytes); }

ByteView slice(const Extent& extent, std::int64_t begin, std::int64_t end) {
  return extent.bytes.subspan(static_cast<std::size_t>(begin - extent.offset),
                              static_cast<std::size_t>(end - begin));
}

bool is_aligned_like_its_place(const Extent& extent) {
  return (reinterpret_cast<std::intptr_t>(extent.bytes.data()) - extent.offset) % kPageSize == 0;
}

/// Presents stretches of the file as runs of whole, aligned pages.
class Assembler {
 public:
  Assembler(const Layout& layout, std::vector<Extent> extents)
      : layout_(layout), extents_(std::move(extents)) {
    std::erase_if(extents_, [](const Extent& extent) { return extent.bytes.empty(); });
    std::ranges::sort(extents_, {}, &Extent::offset);
  }

  /// Small windows where much must be copied, so that the buffers stay small and in the cache.
  [[nodiscard]] std::int64_t window_size() const {
    std::int64_t copied = layout_.size;
    for (const Extent& extent : extents_) {
      if (is_aligned_like_its_place(extent)) copied -= std::ssize(extent.bytes);
    }
    return copied > kWindowSize && copied > layout_.size / 4 ? kWindowSize / 4 : kWindowSize;
  }

  /// What must be copied goes into `buffer`.
  std::vector<ByteView> window(std::int64_t begin, std::int64_t end, PageBuffer& buffer) {
    spare_ = buffer.take(end - begin);
    std::vector<ByteView> runs;
    for (const Extent& extent : overlapping(begin, end)) {
      const std::int64_t first = round_up(std::max(begin, extent.offset), kPageSize);
      const std::int64_t last = std::min(end, end_of(extent)) / kPageSize * kPageSize;
      if (!is_aligned_like_its_place(extent) || last <= first) continue;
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

std::vector<std::uint64_t> BodyWriter::write(File& file, std::int64_t start, const Layout& layout,
                                             std::vector<Extent> extents) {
  static_assert(kWindowSize / 4 % kBlockSize == 0);
  Assembler assembler{layout, std::move(extents)};
  const std::int64_t step = assembler.window_size();
  const auto window_at = [&](std::int64_t begin) {
    if (begin >= layout.size) return std::vector<ByteView>{};
    return assembler.window(begin, round_up(std::min(begin + step, layout.size), kPageSize),
                            buffers_.at(static_cast<std::size_t>(begin / step % 2)));
  };

  std::vector<std::uint64_t> blocks;
  std::vector<ByteView> runs = window_at(0);
  for (std::int64_t begin = 0; begin < layout.size; begin += step) {
    const std::int64_t size = std::min(step, layout.size - begin);
    // A direct write leaves the processor idle, so the rest of the work is done meanwhile.
    auto next = std::async(size > kBlockSize ? std::launch::async : std::launch::deferred, [&] {
      add_checksums(runs, size, blocks);
      return window_at(begin + step);
    });
    file.write(start + begin, runs);
    runs = next.get();
  }
  return blocks;
}

}  // namespace baton::detail
