#include "format/streamed_file.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "checkpoint/format/state_file.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/json.hpp"

namespace baton::detail {
namespace {

/// What a reader with only h5py wants from the head, as JSON by the name of its dataset.
std::map<std::string, std::string> notes_for(const Summary& summary) {
  Json positions = Json::object();
  for (const auto& [name, position] : summary.positions) {
    positions[name] = metrics_to_json(position);
  }
  return {{"metrics", to_json_text(summary.metrics)},
          {"params", to_json_text(summary.params)},
          {"positions", dump_json(positions)}};
}

class StreamingWriter {
 public:
  StreamingWriter(const Summary& summary, std::vector<Piece> entries, const ReadElements& read)
      : summary_(summary), notes_(notes_for(summary)), index_{std::move(entries)}, read_(read) {
    plan();
  }

  [[nodiscard]] std::vector<std::size_t> order() const {
    std::vector<std::size_t> entries;
    for (const Segment& segment : segments_) {
      if (segment.entry) entries.push_back(*segment.entry);
    }
    return entries;
  }

  void write(File& file) {
    const std::int64_t head_size = std::ssize(encode_head(summary_, index_));
    set_user_block(layout_, head_size);
    file.resize(head_size + layout_.size);
    std::vector<std::byte> block;
    for (std::int64_t begin = 0; std::uint64_t& sum : index_.files[0].blocks) {
      block.assign(static_cast<std::size_t>(std::min(kBlockSize, layout_.size - begin)), {});
      fill(begin, block);
      sum = checksum(block);
      write_at(file, head_size + begin, block);
      begin += kBlockSize;
    }
    write_at(file, 0, bytes_of(encode_head(summary_, index_)));
  }

 private:
  /// Bytes of the body, which come from an entry or else from memory.
  struct Segment {
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::optional<std::size_t> entry{};
    ByteView bytes{};
  };

  void plan() {
    std::vector<DatasetSpec> datasets{{"iteration", ElementType::int64}};
    std::vector<ByteView> in_memory{std::as_bytes(std::span{&summary_.iteration, 1})};
    for (const auto& [name, text] : notes_) {
      datasets.push_back({name, ElementType::string, {}, std::ssize(text)});
      in_memory.push_back(bytes_of(text));
    }
    for (const Piece& piece : index_.pieces) datasets.push_back(dataset_for(piece));
    layout_ = lay_out(datasets);

    index_.files.push_back({.name = std::string{kStateFile}, .body_size = layout_.size});
    index_.files[0].blocks.resize(static_cast<std::size_t>(blocks_in(layout_.size)));
    for (std::size_t i = 0; i < in_memory.size(); ++i) {
      const std::int64_t begin = layout_.offsets[i];
      segments_.push_back({begin, begin + std::ssize(in_memory[i]), {}, in_memory[i]});
    }
    for (std::size_t i = 0; i < index_.pieces.size(); ++i) {
      Piece& piece = index_.pieces[i];
      piece.file = 0;
      piece.offset = layout_.offsets[in_memory.size() + i];
      if (piece.count > 0) segments_.push_back({piece.offset, piece.offset + piece.bytes(), i});
    }
    std::ranges::sort(segments_, {}, &Segment::begin);
  }

  void fill(std::int64_t begin, std::span<std::byte> block) {
    const std::int64_t end = begin + std::ssize(block);
    for (auto page = layout_.metadata.lower_bound(begin / kPageSize);
         page != layout_.metadata.end() && page->first * kPageSize < end; ++page) {
      const std::int64_t at = page->first * kPageSize;
      std::copy_n(page->second.begin(), std::min(kPageSize, end - at),
                  block.begin() + (at - begin));
    }
    for (auto segment = std::ranges::upper_bound(segments_, begin, {}, &Segment::end);
         segment != segments_.end() && segment->begin < end; ++segment) {
      const std::int64_t first = std::max(begin, segment->begin);
      read(*segment, first - segment->begin,
           block.subspan(static_cast<std::size_t>(first - begin),
                         static_cast<std::size_t>(std::min(end, segment->end) - first)));
    }
  }

  void read(const Segment& segment, std::int64_t skipped, std::span<std::byte> into) {
    if (!segment.entry) {
      std::copy_n(segment.bytes.begin() + skipped, into.size(), into.begin());
      return;
    }
    // A block may begin or end inside an element.
    const std::int64_t size = size_of(index_.pieces[*segment.entry].type);
    const std::int64_t before = skipped % size;
    elements_.resize(static_cast<std::size_t>(round_up(before + std::ssize(into), size)));
    read_(*segment.entry, skipped / size, elements_);
    std::copy_n(elements_.begin() + before, into.size(), into.begin());
  }

  const Summary& summary_;
  std::map<std::string, std::string> notes_;
  Index index_;
  const ReadElements& read_;
  Layout layout_;
  std::vector<Segment> segments_;
  std::vector<std::byte> elements_;
};

}  // namespace

void write_streamed_file(File& file, const Summary& summary, std::vector<Piece> entries,
                         const ReadElements& read, const TakeOrder& take_order) {
  StreamingWriter writer{summary, std::move(entries), read};
  if (take_order) take_order(writer.order());
  writer.write(file);
}

}  // namespace baton::detail
