#include "checkpoint/storage/stored_values.hpp"

#include <fmt/core.h>

#include <set>

#include "checkpoint/unlike_copies.hpp"
#include "core/text.hpp"

namespace baton::detail {

Piece whole_entry(Piece piece) {
  piece.box = {};
  piece.first = 0;
  if (is_numeric(piece.type)) piece.count = element_count(piece.shape).value_or(0);
  return piece;
}

Piece StoredValue::whole() const { return whole_entry(pieces[0]); }

std::vector<std::string> prefixes_near(const Index& index, std::string prefix) {
  std::set<std::string> found;
  while (found.empty() && !prefix.empty()) {
    const std::size_t slash = prefix.rfind('/');
    prefix.resize(slash == std::string::npos ? 0 : slash);
    for (const Piece& piece : index.pieces) {
      if (!is_within(piece.name, prefix) || piece.name.starts_with(kReplicasPrefix)) continue;
      found.insert(piece.name.substr(0, piece.name.find('/', prefix.size() + 1)));
    }
  }
  return {found.begin(), found.end()};
}

std::vector<StoredValue> values_under(const StoredCheckpoint& checkpoint, std::string prefix,
                                      std::string_view verb) {
  const auto refusal = [&](std::string_view why) {
    return Refusal(fmt::format("cannot {} {}: {}", verb, checkpoint.folder().string(), why));
  };
  if (checkpoint.summary().has_files) {
    throw refusal(
        fmt::format("it holds no State, but the program's own files, in {}/.", kFilesFolder));
  }
  while (prefix.ends_with('/')) prefix.pop_back();

  std::vector<StoredValue> values;
  const auto add_each_ranks = [&](std::string_view name, std::span<const Piece> pieces) {
    for (std::size_t first = 0, end = 0; first < pieces.size(); first = end) {
      while (end < pieces.size() && pieces[end].rank == pieces[first].rank) ++end;
      values.push_back({name, pieces[first].rank, pieces.subspan(first, end - first)});
    }
  };
  for (std::span<const Piece> rest = checkpoint.index().pieces; !rest.empty();) {
    const std::string& name = rest.front().name;
    const auto pieces = checkpoint.pieces_of(name);
    rest = rest.subspan(pieces.size());
    if (name.starts_with(kReplicasPrefix) || !is_within(name, prefix)) continue;
    const auto copies = checkpoint.pieces_of(std::string{kReplicasPrefix} + name);
    const Piece* const unlike = find_unlike_copy(checkpoint, pieces, copies);
    if (pieces[0].sharing == Sharing::per_rank) {
      add_each_ranks(name, pieces);
    } else if (unlike == nullptr) {
      values.push_back({name, -1, pieces});
    } else if (pieces[0].sharing == Sharing::replicated) {
      values.push_back({name, pieces[0].rank, pieces});
      add_each_ranks(name, copies);
    } else {
      throw refusal(fmt::format(
          "rank {} has a value of its own for a shard of {}, so there is no one whole array. "
          "Choose a prefix that leaves it out.",
          unlike->rank, quote(name)));
    }
  }
  if (values.empty() && !prefix.empty()) {
    throw refusal(fmt::format("it has no entry under {}. The prefix can be: {}.", quote(prefix),
                              quote_list(prefixes_near(checkpoint.index(), prefix))));
  }
  return values;
}

}  // namespace baton::detail
