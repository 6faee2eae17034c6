#include "checkpoint/format/body_writer.hpp"

#include <algorithm>
#include <future>
#include <utility>

#include "checkpoint/format/description.hpp"
#include "core/checksum.hpp"

namespace baton::detail {
namespace {

std::int64_t end_of(const PlacedBytes& part) { return part.offset + std::ssize(part.bytes); }

ByteView slice(const PlacedBytes& part, std::int64_t begin, std::int64_t end) {
  return part.bytes.subspan(static_cast<std::size_t>(begin - part.offset),
                            static_cast<std::size_t>(end - begin));
}

bool is_aligned_like_its_place(const PlacedBytes& part) {
  return (reinterpret_cast<std::intptr_t>(part.bytes.data()) - part.offset) % kPageSize == 0;
}

/// Presents windows of the file as runs of whole, aligned pages.
class Assembler {
 public:
  Assembler(const Layout& layout, std::vector<PlacedBytes> parts)
      : layout_(layout), parts_(std::move(parts)) {
    std::erase_if(parts_, [](const PlacedBytes& part) { return part.bytes.empty(); });
    std::ranges::sort(parts_, {}, &PlacedBytes::offset);
  }

  /// Small windows where much must be copied, so that the buffers stay small and in the cache.
  [[nodiscard]] std::int64_t window_size() const {
    std::int64_t copied = layout_.size;
    for (const PlacedBytes& part : parts_) {
      if (is_aligned_like_its_place(part)) copied -= std::ssize(part.bytes);
    }
    return copied > kWindowSize && copied > layout_.size / 4 ? kWindowSize / 4 : kWindowSize;
  }

  /// What must be copied goes into `buffer`.
  std::vector<ByteView> window(std::int64_t begin, std::int64_t end, PageBuffer& buffer) {
    spare_ = buffer.take(end - begin);
    std::vector<ByteView> runs;
    for (const PlacedBytes& part : overlapping(begin, end)) {
      const std::int64_t first = round_up(std::max(begin, part.offset), kPageSize);
      const std::int64_t last = std::min(end, end_of(part)) / kPageSize * kPageSize;
      if (!is_aligned_like_its_place(part) || last <= first) continue;
      if (begin < first) runs.push_back(assemble(begin, first));
      runs.push_back(slice(part, first, last));
      begin = last;
    }
    if (begin < end) runs.push_back(assemble(begin, end));
    return runs;
  }

  void count_non_finite_in(std::int64_t begin, std::int64_t end) const {
    for (const PlacedBytes& part : overlapping(begin, end)) {
      if (part.non_finite == nullptr) continue;
      const auto whole_elements = [&](std::int64_t at) {
        at = std::clamp(at, part.offset, end_of(part));
        return at - ((at - part.offset) % size_of(part.type));
      };
      *part.non_finite +=
          count_non_finite(part.type, slice(part, whole_elements(begin), whole_elements(end)));
    }
  }

 private:
  [[nodiscard]] std::span<const PlacedBytes> overlapping(std::int64_t begin,
                                                         std::int64_t end) const {
    return {std::ranges::upper_bound(parts_, begin, {}, end_of),
            std::ranges::lower_bound(parts_, end, {}, &PlacedBytes::offset)};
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
    for (const PlacedBytes& part : overlapping(begin, end)) {
      const std::int64_t first = std::max(begin, part.offset);
      std::ranges::copy(slice(part, first, std::min(end, end_of(part))),
                        run.begin() + (first - begin));
    }
    return run;
  }

  const Layout& layout_;
  std::vector<PlacedBytes> parts_;
  std::span<std::byte> spare_;
};

/// Appends the checksums of the blocks in the first `size` bytes of `runs`.
void add_checksums(const Assembler& assembler, const std::vector<ByteView>& runs, std::int64_t size,
                   std::vector<std::uint64_t>& blocks) {
  Checksummer checksummer;
  std::int64_t done = 0;
  for (ByteView run : runs) {
    while (!run.empty() && done < size) {
      const auto part = std::min({std::ssize(run), kBlockSize - (done % kBlockSize), size - done});
      checksummer.add(run.first(static_cast<std::size_t>(part)));
      run = run.subspan(static_cast<std::size_t>(part));
      done += part;
      if (done % kBlockSize != 0 && done != size) continue;
      assembler.count_non_finite_in(std::ssize(blocks) * kBlockSize,
                                    (std::ssize(blocks) + 1) * kBlockSize);
      blocks.push_back(checksummer.finish());
    }
  }
}

}  // namespace

std::vector<std::uint64_t> BodyWriter::write(File& file, std::int64_t start, const Layout& layout,
                                             std::vector<PlacedBytes> parts) {
  static_assert(kWindowSize / 4 % kBlockSize == 0);
  Assembler assembler{layout, std::move(parts)};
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
      add_checksums(assembler, runs, size, blocks);
      return window_at(begin + step);
    });
    file.write(start + begin, runs);
    runs = next.get();
  }
  return blocks;
}

}  // namespace baton::detail
