#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "checkpoint/storage/stored_values.hpp"
#include "checkpoint/unlike_copies.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "export/safetensors.hpp"

namespace baton::inspect {
namespace {

/// An entry that is the prefix itself keeps its last part.
std::string tensor_name(const std::string& entry, const std::string& prefix) {
  std::string name = entry;
  if (!prefix.empty()) name.erase(0, entry == prefix ? entry.rfind('/') + 1 : prefix.size() + 1);
  std::ranges::replace(name, '/', '.');
  return name;
}

/// Empty if it can be exported.
std::string_view why_left_out(const detail::Piece& piece) {
  if (piece.type == ElementType::random_engine || piece.type == ElementType::random_distribution) {
    return "random state";
  }
  if (piece.type == ElementType::long_double) return "long double";
  return safetensors_type(piece.type) ? "" : "text";
}

[[noreturn]] void refuse_export(const detail::StoredCheckpoint& checkpoint, std::string_view why) {
  throw Refusal(fmt::format("cannot export {}: {}", checkpoint.folder().string(), why));
}

using PieceSpan = std::span<const detail::Piece>;

/// One array stands for all ranks only if they agree, which stages that reuse names do not.
void refuse_if_ranks_differ(const detail::StoredCheckpoint& checkpoint, PieceSpan pieces,
                            PieceSpan copies, std::string_view advice) {
  if (const detail::Piece* other = detail::find_unlike_copy(checkpoint, pieces, copies)) {
    refuse_export(checkpoint,
                  fmt::format("rank {} has a value of its own for {}, as a pipeline's stages do if "
                              "they reuse names, and a file has room for one. {}",
                              other->rank, detail::quote(pieces[0].name), advice));
  }
}

/// The value of an entry that `rank` had, if any. For -1, the one that all ranks had.
PieceSpan value_on(const detail::StoredCheckpoint& checkpoint, PieceSpan pieces, int rank) {
  const bool is_per_rank = pieces[0].sharing == detail::Sharing::per_rank;
  const PieceSpan copies =
      is_per_rank ? pieces
                  : checkpoint.pieces_of(std::string{detail::kReplicasPrefix} + pieces[0].name);
  if (rank < 0) {
    if (is_per_rank) pieces = pieces.first(1);
    refuse_if_ranks_differ(checkpoint, pieces, copies.subspan(is_per_rank ? 1 : 0),
                           "Choose one with --rank N.");
    return pieces;
  }
  const auto found = std::ranges::equal_range(copies, rank, {}, &detail::Piece::rank);
  const PieceSpan own{found.begin(), found.end()};
  if (pieces[0].sharing != detail::Sharing::sharded)
    return is_per_rank || !own.empty() ? own : pieces;
  refuse_if_ranks_differ(checkpoint, pieces, own,
                         "That is only a shard, so --rank can choose only the first holders.");
  return pieces;
}

/// What PyTorch's adapter has noted of an array, in its variant.
struct ArrayNote {
  bool is_complex = false;
  std::vector<std::string> tied{};  ///< The other entries that it stands for.
};

ArrayNote note_of(const detail::StoredCheckpoint& checkpoint, const detail::Piece& piece) {
  if (piece.variant.empty()) return {};
  try {
    const detail::Json json = detail::parse_json(piece.variant);
    ArrayNote note{json.value("complex", false), json.value("tied", std::vector<std::string>{})};
    if (!note.is_complex || (!piece.shape.empty() && piece.shape.back() == 2)) return note;
  } catch (const std::exception& error) {
    refuse_export(checkpoint, fmt::format("its note on {} is malformed: {}",
                                          detail::quote(piece.name), error.what()));
  }
  refuse_export(checkpoint,
                detail::quote(piece.name) + " is noted as complex, but is not in pairs.");
}

void add_tensor(const detail::StoredCheckpoint& checkpoint, const std::string& entry,
                PieceSpan pieces, const std::string& prefix, Tensors& tensors) {
  auto [is_complex, names] = note_of(checkpoint, pieces[0]);
  if (is_complex && pieces[0].type != ElementType::float32) {
    refuse_export(
        checkpoint,
        fmt::format(
            "{} is complex, in pairs of {}, and safetensors has only complex64. "
            "Restore it into a complex64 model with cast=True, and export a checkpoint of that.",
            detail::quote(entry), to_string(pieces[0].type)));
  }
  // Another stage of a pipeline may have stored it under that name.
  std::erase_if(names, [&](const std::string& name) {
    return !detail::is_within(name, prefix) || !checkpoint.pieces_of(name).empty();
  });
  names.push_back(entry);
  for (const std::string& name : names) {
    const auto [tensor, is_new] =
        tensors.emplace(tensor_name(name, prefix), Tensor{pieces, is_complex});
    if (!is_new) {
      refuse_export(checkpoint, fmt::format("the entries {} and {} would both be named {}.",
                                            detail::quote(tensor->second.pieces[0].name),
                                            detail::quote(name), detail::quote(tensor->first)));
    }
    if (tensor->first == kSafetensorsMetadata) {
      refuse_export(checkpoint,
                    fmt::format("the entry {} would get a name that safetensors keeps for itself.",
                                detail::quote(name)));
    }
  }
}

/// torch's AveragedModel has the counter `n_averaged`, and all else under `module`.
void unwrap_averaged_model(Tensors& tensors) {
  constexpr std::string_view kInner = "module.";
  const auto inner = std::ranges::count_if(
      tensors, [&](const auto& tensor) { return tensor.first.starts_with(kInner); });
  if (inner == 0 || inner != std::ssize(tensors) - 1 || tensors.erase("n_averaged") == 0) return;
  Tensors unwrapped;
  for (const auto& [name, tensor] : tensors) unwrapped.emplace(name.substr(kInner.size()), tensor);
  tensors = std::move(unwrapped);
}

}  // namespace

Selection select_tensors(const detail::StoredCheckpoint& checkpoint, std::string prefix, int rank) {
  if (checkpoint.summary().has_files) {
    refuse_export(checkpoint, fmt::format("it holds no State, but the program's own files, in {}/.",
                                          detail::kFilesFolder));
  }
  if (rank >= checkpoint.summary().world_size) {
    refuse_export(checkpoint, fmt::format("--rank is {}, but its last rank is {}.", rank,
                                          checkpoint.summary().world_size - 1));
  }
  while (prefix.ends_with('/')) prefix.pop_back();

  Selection selection;
  std::map<std::string_view, std::vector<std::string>> left_out;
  for (std::span<const detail::Piece> rest = checkpoint.index().pieces; !rest.empty();) {
    const std::string& entry = rest.front().name;
    auto pieces = checkpoint.pieces_of(entry);
    rest = rest.subspan(pieces.size());
    if (entry.starts_with(detail::kReplicasPrefix) || !detail::is_within(entry, prefix)) continue;
    std::string_view why = why_left_out(pieces.front());
    if (why.empty()) pieces = value_on(checkpoint, pieces, rank);
    if (pieces.empty()) why = "not on that rank";
    if (!why.empty()) {
      left_out[why].push_back(entry);
      continue;
    }
    add_tensor(checkpoint, entry, pieces, prefix, selection.tensors);
  }
  unwrap_averaged_model(selection.tensors);

  for (const auto& [why, names] : left_out) {
    selection.left_out += selection.left_out.empty() ? "left out " : "; ";
    selection.left_out += fmt::format("{} ({})", detail::quote_list(names), why);
  }
  if (!selection.tensors.empty()) return selection;
  if (!left_out.empty()) {
    refuse_export(checkpoint, fmt::format("no entry remains, having {}.", selection.left_out));
  }
  refuse_export(checkpoint,
                fmt::format("it has no entry under {}. --prefix can be: {}.", detail::quote(prefix),
                            detail::quote_list(detail::prefixes_near(checkpoint.index(), prefix))));
}

}  // namespace baton::inspect
