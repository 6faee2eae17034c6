#include "checkpoint/format/state_file.hpp"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

#include "checkpoint/snapshot/page_buffer.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/json.hpp"

namespace baton::detail {
namespace {

std::string path_of(const Piece& piece) {
  const std::string path = "state/" + piece.name;
  return piece.sharing == Sharing::per_rank ? path + "/" + rank_label(piece.rank) : path;
}

std::int64_t row_size(const Piece& piece) {
  return std::max<std::int64_t>(
      element_count({piece.shape.begin() + 1, piece.shape.end()}).value_or(1), 1);
}

/// Text whose length changes from save to save gets spare room, so that the layout does not.
std::int64_t roomy(std::int64_t size) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size) | 511U));
}

/// The datasets of a file, and where each payload lies in them.
struct Plan {
  struct Spot {
    std::size_t dataset = 0;
    std::int64_t offset = 0;
  };

  std::vector<DatasetSpec> datasets{};
  std::vector<Spot> spots{};
  std::string metrics{};
};

// The first two datasets repeat from the head what a reader with only h5py wants to know.
constexpr std::size_t kIterationDataset = 0;
constexpr std::size_t kMetricsDataset = 1;

Plan plan_for(const FileContents& contents) {
  Plan plan{.metrics = to_json_text(contents.summary.metrics)};
  plan.datasets.push_back({"iteration", ElementType::int64});
  plan.datasets.push_back({"metrics", ElementType::string, {}, roomy(std::ssize(plan.metrics))});

  // In state.h5 the slices of an array share one dataset. A rank's file has just its own rows,
  // or its node's, end to end.
  const bool holds_whole_arrays = contents.name == kStateFile;
  const std::size_t most = contents.payloads.size() + contents.elsewhere.size();
  plan.datasets.reserve(plan.datasets.size() + most);
  std::unordered_map<std::string, std::size_t> by_path(most);
  const auto place = [&](DatasetSpec dataset) {
    const auto [found, is_new] = by_path.try_emplace(dataset.path, plan.datasets.size());
    if (is_new) plan.datasets.push_back(std::move(dataset));
    return found->second;
  };
  for (const auto& [piece, bytes] : contents.payloads) {
    DatasetSpec dataset = dataset_for(piece);
    if (holds_whole_arrays) {
      plan.spots.push_back({place(std::move(dataset)), piece.first * size_of(piece.type)});
      continue;
    }
    dataset.shape.at(0) = 0;
    const std::size_t at = place(std::move(dataset));
    std::int64_t& rows = plan.datasets[at].shape[0];
    plan.spots.push_back({at, rows * row_size(piece) * size_of(piece.type)});
    rows += piece.count / row_size(piece);
  }
  for (const Piece& piece : contents.elsewhere) {
    if (piece.count == 0) continue;
    const std::size_t dataset = place(dataset_for(piece));
    plan.datasets[dataset].sources.push_back(
        {contents.file_of(piece), piece.first / row_size(piece), piece.count / row_size(piece)});
  }
  return plan;
}

/// Adds the other files to an index, with the places that their receipts give for their pieces.
void add_other_files(const FileContents& contents, Index& index) {
  struct Cursor {
    std::int64_t file = 0;
    const Receipt* receipt = nullptr;
    std::size_t next = 0;
  };
  std::unordered_map<std::string, Cursor> by_name;
  for (const Receipt& receipt : contents.receipts) {
    by_name[receipt.file.name] = {std::ssize(index.files), &receipt};
    index.files.push_back(receipt.file);
  }
  for (const Piece& piece : contents.elsewhere) {
    Cursor& cursor = by_name.at(contents.file_of(piece));
    Piece& placed = index.pieces.emplace_back(piece);
    placed.file = cursor.file;
    placed.offset = cursor.receipt->offsets.at(cursor.next++);
  }
  index.folders = contents.folders;
}

}  // namespace

std::string FileContents::file_of(const Piece& piece) const {
  const auto writer = written_by.find(piece.rank);
  return rank_file_name(writer != written_by.end() ? writer->second : piece.rank);
}

DatasetSpec dataset_for(const Piece& piece) {
  constexpr std::int64_t kLongestString = std::int64_t{1} << 30;  // HDF5's sizes have 32 bits.
  if (is_numeric(piece.type)) return {path_of(piece), piece.type, piece.shape};
  if (piece.type == ElementType::serialized || piece.count > kLongestString) {
    return {path_of(piece), ElementType::uint8, {piece.count}};
  }
  const bool is_exact = piece.type == ElementType::string;
  return {path_of(piece),
          ElementType::string,
          {},
          is_exact ? std::max<std::int64_t>(piece.count, 1) : roomy(piece.count)};
}

void StateFileWriter::prepare(const FileContents& contents) {
  use_layout_for(plan_for(contents).datasets);
}

void StateFileWriter::use_layout_for(const std::vector<DatasetSpec>& datasets) {
  if (datasets == datasets_) return;
  datasets_.clear();
  layout_ = lay_out(datasets);
  datasets_ = datasets;
}

Receipt StateFileWriter::write(File& file, const FileContents& contents) {
  const Plan plan = plan_for(contents);
  use_layout_for(plan.datasets);

  std::vector<PlacedBytes> parts{{layout_.offsets[kIterationDataset],
                                  std::as_bytes(std::span{&contents.summary.iteration, 1})},
                                 {layout_.offsets[kMetricsDataset], bytes_of(plan.metrics)}};
  Receipt receipt;
  if (contents.name != kStateFile) receipt.non_finite.resize(contents.payloads.size());
  Index index;
  index.files.push_back({.name = contents.name, .body_size = layout_.size});
  index.files[0].blocks.resize(static_cast<std::size_t>(blocks_in(layout_.size)));
  index.pieces.reserve(contents.payloads.size() + contents.elsewhere.size());
  for (std::size_t i = 0; i < contents.payloads.size(); ++i) {
    Piece& piece = index.pieces.emplace_back(contents.payloads[i].piece);
    piece.offset =
        piece.count == 0 ? 0 : layout_.offsets[plan.spots[i].dataset] + plan.spots[i].offset;
    parts.push_back({piece.offset, contents.payloads[i].bytes,
                     receipt.non_finite.empty() ? nullptr : &receipt.non_finite[i], piece.type});
  }
  if (contents.name != kStateFile) join_adjacent(index.pieces);
  for (const Piece& piece : index.pieces) receipt.offsets.push_back(piece.offset);
  add_other_files(contents, index);
  if (!std::ranges::is_sorted(index.pieces, comes_before)) {
    std::ranges::sort(index.pieces, comes_before);
  }

  const std::int64_t head_size = std::ssize(encode_head(contents.summary, index));
  set_user_block(layout_, head_size);
  // Sized first: a direct write that extends a file is serialized by most file systems.
  file.resize(head_size + round_up(layout_.size, kPageSize));
  index.files[0].blocks = body_writer_.write(file, head_size, layout_, std::move(parts));

  PageBuffer buffer;
  const auto head = buffer.take(head_size);
  const std::string encoded = encode_head(contents.summary, index);
  std::ranges::copy(bytes_of(encoded), head.begin());
  for (std::int64_t done = 0; done < head_size; done += kWindowSize) {
    write_at(file, done,
             head.subspan(static_cast<std::size_t>(done),
                          static_cast<std::size_t>(std::min(kWindowSize, head_size))));
  }
  file.resize(head_size + layout_.size);

  receipt.file = std::move(index.files[0]);
  receipt.file.head_size = head_size;
  receipt.file.head_checksum = checksum(head);
  return receipt;
}

void join_adjacent(std::vector<Piece>& pieces) {
  const auto goes_on = [](const Piece& last, const Piece& next) {
    // An empty piece has no offset to go on from.
    return last.name == next.name && last.count > 0 && next.count > 0 &&
           last.first + last.count == next.first;
  };
  std::vector<Piece> joined;
  for (Piece& piece : pieces) {
    if (!joined.empty() && goes_on(joined.back(), piece)) {
      joined.back().count += piece.count;
    } else {
      joined.push_back(std::move(piece));
    }
  }
  pieces = std::move(joined);
}

}  // namespace baton::detail
