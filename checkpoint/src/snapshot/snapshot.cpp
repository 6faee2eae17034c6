#include "checkpoint/snapshot/snapshot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "checkpoint/state/entry_errors.hpp"
#include "checkpoint/state/state.hpp"
#include "core/heartbeat.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

// A file for each rank pays off only for state that is large enough. These are in bytes.
constexpr std::int64_t kOwnFileFrom = std::int64_t{1} << 20;
constexpr std::int64_t kSplitArraysFrom = std::int64_t{256} << 10;
constexpr std::int64_t kLeastShare = std::int64_t{16} << 20;

using Part = Snapshot::Part;

std::int64_t whole_bytes(const Piece& piece) {
  return element_count(piece.shape).value_or(0) * size_of(piece.type);
}

bool is_splittable(const Part& part) {
  return part.piece.sharing == Sharing::replicated && part.binding->memory && !part.may_differ &&
         part.piece.bytes() >= kSplitArraysFrom;
}

std::int64_t writers_of(std::int64_t splittable_bytes, Place place) {
  return std::clamp<std::int64_t>(splittable_bytes / kLeastShare, 1, place.world_size);
}

/// Cuts the large replicated arrays, laid end to end, into even shares of whole rows. Every rank
/// works out the same cuts, since all declare the same arrays.
void split_replicated(std::vector<Part>& parts, Place place) {
  std::int64_t total = 0;
  for (const Part& part : parts) total += is_splittable(part) ? part.piece.bytes() : 0;
  const std::int64_t writers = writers_of(total, place);
  if (writers < 2) return;

  const std::int64_t share = round_up(total, writers) / writers;
  std::int64_t begin = share * place.rank;
  for (Part& part : parts) {
    if (!is_splittable(part)) continue;
    Piece& piece = part.piece;
    const std::int64_t bytes = piece.bytes();
    const auto cut = [&](std::int64_t at) {
      return round_up(std::clamp<std::int64_t>(at, 0, bytes), bytes / piece.shape[0]) /
             size_of(piece.type);
    };
    piece.first = part.skipped = cut(begin);
    piece.count = cut(begin + share) - piece.first;
    part.in_rank_file = true;
    begin -= bytes;
  }
}

/// All slices of an array must go to the same kind of file, so those go by the arrays' whole sizes.
void send_large_state_to_rank_file(std::vector<Part>& parts, Sharing sharing) {
  const auto is_eligible = [&](const Part& part) {
    return part.piece.sharing == sharing && !part.piece.shape.empty() &&
           whole_bytes(part.piece) > 0;
  };
  std::int64_t total = 0;
  for (const Part& part : parts) total += is_eligible(part) ? whole_bytes(part.piece) : 0;
  if (total < kOwnFileFrom) return;
  for (Part& part : parts) part.in_rank_file = part.in_rank_file || is_eligible(part);
}

/// The pieces that this rank supplies. Text has no length yet.
void plan_parts(const State& state, Place place, bool share_replicated,
                const std::set<std::string>& differing, std::vector<Part>& parts) {
  parts.clear();
  parts.reserve(StateAccess::entries(state).size());
  for (const auto& [name, entry] : StateAccess::entries(state)) {
    const Binding& binding = entry.binding;
    Piece piece{name, entry.sharing, binding.type, binding.variant, {}, place.rank, entry.offset};
    if (is_numeric(binding.type)) {
      if (!binding.memory && !binding.copy_out) {
        throw Refusal(
            fmt::format("cannot save the state entry {}: its baton::external has no "
                        "copy_out",
                        quote(name)));
      }
      piece.shape = shape_of(name, entry);
      piece.count = count_of(binding);
    }
    const bool differs = entry.sharing == Sharing::replicated && differing.contains(name);
    if (differs && place.rank != 0) {
      piece.name.insert(0, kReplicasPrefix);
      piece.sharing = Sharing::per_rank;
    }
    parts.push_back({.binding = &binding,
                     .piece = std::move(piece),
                     .may_differ = differs || binding.is_rank_zeros});
  }
  if (place.world_size > 1) {
    if (share_replicated) split_replicated(parts, place);
    send_large_state_to_rank_file(parts, Sharing::sharded);
    send_large_state_to_rank_file(parts, Sharing::per_rank);
  }
  std::erase_if(parts, [&](const Part& part) {
    // Rank 0 always lists its slice, so that an array which no rank supplies is noticed.
    const bool is_listed = part.piece.sharing == Sharing::sharded && place.rank == 0;
    if (part.in_rank_file) return part.piece.count == 0 && !is_listed;
    return part.piece.sharing == Sharing::replicated && place.rank != 0;
  });
}

std::int64_t alignment_for(std::int64_t bytes) { return bytes >= kAlignedFrom ? kPageSize : 16; }

bool runs_user_code(const Part& part) {
  return part.binding->copy_out || part.piece.type == ElementType::serialized;
}

void copy_array(const Part& part, std::span<std::byte> into, PendingCopy* later) {
  if (!part.binding->memory) {
    part.binding->copy_out(into);
    return;
  }
  const auto skipped = static_cast<std::size_t>(part.skipped * size_of(part.piece.type));
  const ByteView from = part.binding->memory().subspan(skipped, into.size());
  if (later != nullptr && std::ssize(into) >= kAlignedFrom) {
    later->add(from, into.data());
  } else {
    copy_past_cache(from, into.data());
  }
}

}  // namespace

void declare_array(DeclaredBytes& bytes, Sharing sharing, bool is_in_place, std::int64_t size) {
  const bool splits = is_in_place && size >= kSplitArraysFrom;
  std::int64_t& replicated = splits ? bytes.splittable : bytes.rank_zero;
  std::int64_t& sum = sharing == Sharing::replicated ? replicated : bytes.own;
  sum = std::min(sum + size, std::int64_t{1} << 60);  // An external's size is only a claim.
}

bool Snapshot::warm(const DeclaredBytes& bytes, Place place, bool share_replicated) {
  const std::int64_t writers = share_replicated ? writers_of(bytes.splittable, place) : 1;
  return buffer_.warm(bytes.own + (place.rank < writers ? bytes.splittable / writers : 0) +
                      (place.rank == 0 ? bytes.rank_zero : 0));
}

void Snapshot::take(const State& state, Place place, bool share_replicated, PendingCopy* later) {
  for_state_file_.clear();
  for_rank_file_.clear();
  texts_.clear();

  plan_parts(state, place, share_replicated, differing_, parts_);
  std::vector<std::int64_t> offsets;
  offsets.reserve(parts_.size());
  std::int64_t size = 0;
  for (const Part& part : parts_) {
    offsets.push_back(round_up(size, alignment_for(part.piece.bytes())));
    size = offsets.back() + part.piece.bytes();
  }
  const std::span<std::byte> memory = buffer_.take(size);

  const auto copy_all = [&] {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      Part& part = parts_[i];
      auto bytes = memory.subspan(static_cast<std::size_t>(offsets[i]),
                                  static_cast<std::size_t>(part.piece.bytes()));
      naming_entry("save", part.piece.name, [&] {
        if (part.binding->encode) {
          bytes = std::as_writable_bytes(std::span{texts_.emplace_back(part.binding->encode())});
          part.piece.count = std::ssize(bytes);
        } else {
          // Other ranks send their parts of state.h5 to rank 0 at once.
          copy_array(part, bytes, part.in_rank_file || place.rank == 0 ? later : nullptr);
        }
      });
      (part.in_rank_file ? for_rank_file_ : for_state_file_)
          .push_back({std::move(part.piece), bytes});
    }
  };
  if (std::ranges::any_of(parts_, runs_user_code)) {
    without_heartbeat(copy_all);
  } else {
    copy_all();
  }
}

void check_slices(const FileContents& contents) {
  std::vector<const Piece*> pieces;
  pieces.reserve(contents.payloads.size() + contents.elsewhere.size());
  for (const Payload& payload : contents.payloads) pieces.push_back(&payload.piece);
  for (const Piece& piece : contents.elsewhere) pieces.push_back(&piece);
  std::erase_if(pieces, [](const Piece* piece) { return piece->sharing != Sharing::sharded; });
  std::ranges::sort(pieces, [](const Piece* a, const Piece* b) { return comes_before(*a, *b); });
  const auto refuse = [](const Piece& piece, const std::string& problem) {
    throw Refusal(fmt::format("the slices of the sharded entry {} do not tile it: {}",
                              quote(piece.name), problem));
  };
  const auto gap = [&](const Piece& piece, std::int64_t begin, std::int64_t end) {
    refuse(piece, fmt::format("no rank has elements {} to {}", begin, end - 1));
  };

  std::int64_t covered = 0;
  int covered_by = 0;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const Piece& piece = *pieces[i];
    if (piece.count > 0) {
      if (piece.first > covered) gap(piece, covered, piece.first);
      if (piece.first < covered) {
        refuse(piece, fmt::format("ranks {} and {} both have element {}", covered_by, piece.rank,
                                  piece.first));
      }
      covered += piece.count;
      covered_by = piece.rank;
    }
    if (i + 1 == pieces.size() || pieces[i + 1]->name != piece.name) {
      const std::int64_t total = element_count(piece.shape).value_or(0);
      if (covered < total) gap(piece, covered, total);
      covered = 0;
    }
  }
}

}  // namespace baton::detail
