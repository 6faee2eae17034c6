#include "checkpoint/format/model_export.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "checkpoint/format/state_file.hpp"
#include "checkpoint/storage/range_reader.hpp"
#include "checkpoint/storage/stored_values.hpp"
#include "core/files.hpp"
#include "format/streamed_file.hpp"

namespace baton::detail {
namespace {

bool is_of_model(const Piece& piece) {
  std::string_view name = piece.name;
  // Where ranks differ, each keeps its own value, unless that is only a shard.
  if (name.starts_with(kReplicasPrefix) && piece.count == element_count(piece.shape))
    name.remove_prefix(kReplicasPrefix.size());
  return name == "model" || name.starts_with("model/");
}

/// The pieces of each of the model's datasets. Those of an array are neighbours in the index.
std::vector<std::span<const Piece>> model_entries(const Index& index) {
  std::vector<std::span<const Piece>> entries;
  for (const Piece& piece : index.pieces) {
    if (!is_of_model(piece)) continue;
    if (!entries.empty() && dataset_path(piece) == dataset_path(entries.back()[0])) {
      entries.back() = {entries.back().data(), &piece + 1};
    } else {
      entries.emplace_back(&piece, 1);
    }
  }
  return entries;
}

}  // namespace

bool has_model(const StoredCheckpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.index().pieces, is_of_model);
}

void write_model(const StoredCheckpoint& source, File& file) {
  Summary summary = source.summary();
  summary.is_export = true;
  const auto stored = model_entries(source.index());
  std::vector<Piece> entries;
  entries.reserve(stored.size());
  for (const auto pieces : stored) entries.push_back(whole_entry(pieces[0]));
  RangeReader reader{source};
  const auto read = [&](std::size_t entry, std::int64_t first, std::span<std::byte> into) {
    reader.read_elements(stored[entry], first, into);
  };
  write_streamed_file(file, summary, std::move(entries), read);
}

void export_model(const StoredCheckpoint& source, const Path& folder) {
  make_directories(folder);
  try {
    replace_file(folder / kStateFile, [&](File& file) { write_model(source, file); });
  } catch (const Error&) {
    clear_unfinished_export(folder);  // The next checkpoint may need the room.
    throw;
  }
}

void clear_unfinished_export(const Path& folder) {
  const Path temporary = folder / ("." + std::string{kStateFile} + ".new");
  if (path_exists(temporary)) file_system().remove(temporary);
}

}  // namespace baton::detail
