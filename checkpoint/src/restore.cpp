#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/format/cast.hpp"
#include "checkpoint/snapshot/page_buffer.hpp"
#include "checkpoint/snapshot/warm_up.hpp"
#include "checkpoint/state/entry_errors.hpp"
#include "checkpoint/state/restore_ledger.hpp"
#include "checkpoint/state/state.hpp"
#include "checkpoint/storage/range_reader.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "checkpoint/unlike_copies.hpp"
#include "core/files.hpp"
#include "core/heartbeat.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

/// What a lenient restore leaves out.
class Mismatch : public Refusal {
 public:
  using Refusal::Refusal;
};

/// An entry that has been found to fit, and where its bytes are.
struct Target {
  const std::string* name = nullptr;
  const Binding* binding = nullptr;
  ElementType stored_type{};
  std::int64_t count = 0;
  std::vector<ByteRange> ranges{};
  std::string held{};  ///< Its bytes, if they were read ahead.
  bool is_held = false;

  [[nodiscard]] bool is_cast() const { return stored_type != binding->type; }
  [[nodiscard]] std::int64_t stored_bytes() const { return count * size_of(stored_type); }
};

/// Matches a State's entries with a checkpoint's. It reads no data and changes nothing.
class Matcher {
 public:
  Matcher(const StoredCheckpoint& checkpoint, Place place, RestoreOptions options)
      : checkpoint_(checkpoint), place_(place), options_(options) {}

  /// Nothing for a random engine that this rank keeps.
  [[nodiscard]] std::optional<Target> match(const std::string& name,
                                            const StateEntry& entry) const {
    if (entry.binding.is_read_only) {
      refuse(name,
             "cannot be written in this program: it is const, or an external with no copy_in");
    }
    std::span<const Piece> pieces = checkpoint_.pieces_of(name);
    if (pieces.empty()) {
      // The list takes long to make, and nobody would see it.
      mismatch(name, options_.strict ? "is not there. It has: " + quote_list(stored_names()) : "");
    }
    const auto replicas = checkpoint_.pieces_of(std::string{kReplicasPrefix} + name);
    const bool is_own = entry.sharing == Sharing::per_rank;
    if (replicas.empty() && (pieces[0].sharing == Sharing::per_rank) != is_own) {
      mismatch(name, fmt::format("is {} there, but {} in this program",
                                 to_string(pieces[0].sharing), to_string(entry.sharing)));
    }
    if (is_own && keeps_own_engine(name, entry.binding, pieces[0])) return std::nullopt;
    if (is_own && replicas.empty()) {
      pieces = of_this_rank(pieces);
      if (pieces.empty()) mismatch(name, fmt::format("was not saved by rank {}", place_.rank));
    }
    Piece wanted = checked_piece(name, entry, pieces[0]);
    if (!replicas.empty() && !is_held_as_before(wanted, replicas)) {
      if (!entry.binding.is_rank_zeros) refuse_unless_alike(pieces, replicas);
    } else if (const auto own = of_this_rank(replicas); !own.empty()) {
      wanted = checked_piece(name, entry, own[0]);
      if (auto ranges = locate(own, wanted))
        return Target{&name, &entry.binding, wanted.type, wanted.count, std::move(*ranges)};
    }
    return Target{&name, &entry.binding, wanted.type, wanted.count, ranges_for(pieces, wanted)};
  }

  [[noreturn]] void refuse(const std::string& name, std::string_view problem) const {
    throw Refusal(message(name, problem));
  }

  [[noreturn]] void mismatch(const std::string& name, std::string_view problem) const {
    throw Mismatch(message(name, problem));
  }

 private:
  [[nodiscard]] std::string message(const std::string& name, std::string_view problem) const {
    return fmt::format("cannot restore from {}: the entry {} {}", checkpoint_.folder().string(),
                       quote(name), problem);
  }

  [[nodiscard]] std::vector<std::string> stored_names() const {
    std::vector<std::string> names;
    for (const Piece& piece : checkpoint_.index().pieces) {
      if (names.empty() || names.back() != piece.name) names.push_back(piece.name);
    }
    return names;
  }

  [[nodiscard]] std::span<const Piece> of_this_rank(std::span<const Piece> per_rank) const {
    const auto found = std::ranges::equal_range(per_rank, place_.rank, {}, &Piece::rank);
    return {found.begin(), found.end()};
  }

  /// Whether this job cuts an entry as the one that saved it did, so each holder can have its own.
  [[nodiscard]] bool is_held_as_before(const Piece& wanted, std::span<const Piece> replicas) const {
    if (checkpoint_.summary().world_size != place_.world_size) return false;
    if (wanted.sharing != Sharing::sharded || wanted.count == 0) return true;
    return wanted.shape == replicas[0].shape &&
           std::ranges::all_of(replicas, [&](const Piece& replica) {
             return replica.count == 0 || replica.region() == wanted.region() ||
                    !intersection(replica.region(), wanted.region());
           });
  }

  /// Outside a resume, a reader gets the first holder's value, as h5py does.
  void refuse_unless_alike(std::span<const Piece> firsts, std::span<const Piece> replicas) const {
    if (!RestoreLedger::is_for(checkpoint_.summary())) return;
    const Piece* replica = find_unlike_copy(checkpoint_, firsts, replicas);
    if (replica == nullptr) return;
    const auto first = std::ranges::find(firsts, replica->first, &Piece::first);
    refuse(firsts[0].name,
           fmt::format("differs between ranks {0} and {1} of the {2} that saved it, and this job "
                       "has {3}. Run on {2} ranks as before, or discard it and leave it out of "
                       "the State that is restored.",
                       (first == firsts.end() ? firsts[0] : *first).rank, replica->rank,
                       checkpoint_.summary().world_size, place_.world_size));
  }

  [[nodiscard]] bool keeps_own_engine(const std::string& name, const Binding& binding,
                                      const Piece& stored) const {
    const int saved_ranks = checkpoint_.summary().world_size;
    if (saved_ranks == place_.world_size) return false;
    if (binding.type != ElementType::random_engine || stored.type != binding.type) {
      mismatch(name, fmt::format("is per-rank state of {} ranks, and this job has {}. Run on {} "
                                 "ranks, leave it out of the State that is restored, or make it "
                                 "replicated or sharded.",
                                 saved_ranks, place_.world_size, saved_ranks));
    }
    return place_.rank >= saved_ranks;
  }

  /// The elements to read, in their stored type, once the type and the shape are found to fit.
  [[nodiscard]] Piece checked_piece(const std::string& name, const StateEntry& entry,
                                    const Piece& stored) const {
    const Binding& binding = entry.binding;
    const bool is_array = is_numeric(binding.type);
    const bool grows =
        binding.resize && count_of(binding) == 0 && entry.sharing != Sharing::sharded;
    const std::int64_t stored_count = element_count(stored.shape).value_or(0);

    Piece wanted = grows ? Piece{.type = binding.type,
                                 .shape = entry.shape.empty() ? stored.shape : entry.shape,
                                 .count = stored_count}
                         : piece_of(name, entry, place_.rank);
    if (!is_array) wanted.count = stored.count;
    const Dimensions& shape = wanted.shape;
    // A slice counts in elements, so it can be cut from an array of any shape.
    const bool fits = shape == stored.shape ||
                      (entry.sharing == Sharing::sharded && shape == Dimensions{stored_count});
    const bool converts = options_.cast && can_cast(stored.type, binding.type);
    if ((binding.type != stored.type && !converts) || !fits) {
      mismatch(name, fmt::format("is {} there, but {} in this program{}",
                                 describe(stored.type, stored.shape), describe(binding.type, shape),
                                 fits && can_cast(stored.type, binding.type)
                                     ? ". The restore's option cast converts it."
                                     : ""));
    }
    if (!is_array && binding.variant != stored.variant) {
      mismatch(name, fmt::format("is another kind of {} there", to_string(stored.type)));
    }
    wanted.type = stored.type;
    return wanted;
  }

  [[nodiscard]] std::vector<ByteRange> ranges_for(std::span<const Piece> pieces,
                                                  const Piece& wanted) const {
    auto ranges = locate(pieces, wanted);
    if (!ranges) refuse(pieces[0].name, "lacks some of its elements");
    return std::move(*ranges);
  }

  const StoredCheckpoint& checkpoint_;
  Place place_;
  RestoreOptions options_;
};

void aim_at(std::span<std::byte> memory, const Target& target, std::vector<ByteRange>& aimed) {
  for (const ByteRange& range : target.ranges) aimed.emplace_back(range).into = memory.data();
}

/// Finds any damage, and reads ahead what cannot wait. It changes none of the program's memory.
void check_data(const StoredCheckpoint& checkpoint, RangeReader& reader,
                std::vector<Target>& targets) {
  with_heartbeat([&] {
    std::vector<ByteRange> ranges;
    for (const Target& target : targets)
      std::ranges::copy(target.ranges, std::back_inserter(ranges));
    // Another job may prune it at any moment, unless this one resumes from it.
    const bool may_vanish = !reader.pin(ranges) && !RestoreLedger::is_for(checkpoint.summary());
    ranges.clear();
    for (Target& target : targets) {
      target.is_held = target.binding->decode || may_vanish;
      if (target.is_held) {
        target.held.resize(static_cast<std::size_t>(target.stored_bytes()));
        aim_at(std::as_writable_bytes(std::span{target.held}), target, ranges);
      } else if (!checkpoint.is_verified()) {
        std::ranges::copy(target.ranges, std::back_inserter(ranges));
      }
    }
    reader.read(ranges);
  });
}

/// Copies what was read ahead. Otherwise it adds to the `ranges` that are still to be read.
void fetch(const Target& target, std::span<std::byte> memory, std::vector<ByteRange>& ranges) {
  if (target.is_held) {
    std::ranges::copy(bytes_of(target.held), memory.begin());
  } else {
    aim_at(memory, target, ranges);
  }
}

/// Returns whether all its values are in range. With an empty `into` it only checks that.
bool read_and_cast(RangeReader& reader, const Target& target, PageBuffer& buffer,
                   std::span<std::byte> into) {
  bool fits = false;
  with_heartbeat([&] {
    const auto stored = buffer.take(target.stored_bytes());
    std::vector<ByteRange> ranges;
    fetch(target, stored, ranges);
    reader.read(ranges);
    fits = cast_elements(target.stored_type, stored, target.binding->type, into);
  });
  return fits;
}

void check_casts(const Matcher& matcher, RangeReader& reader, const std::vector<Target>& targets) {
  PageBuffer buffer;
  for (const Target& target : targets) {
    if (!target.is_cast() || read_and_cast(reader, target, buffer, {})) continue;
    matcher.refuse(*target.name,
                   fmt::format("is {} there, and has a value that this program's {} cannot hold",
                               to_string(target.stored_type), to_string(target.binding->type)));
  }
}

void check_text(const Matcher& matcher, const Target& target) {
  if (target.binding->decode && !target.binding->accepts(target.held)) {
    matcher.mismatch(*target.name, "was saved from another type than the one in this program");
  }
}

void fill(RangeReader& reader, const std::vector<Target>& targets) {
  without_heartbeat([&] {
    for (const Target& target : targets) {
      const Binding& binding = *target.binding;
      naming_entry("restore", *target.name, [&] {
        if (binding.decode) binding.decode(target.held);
        if (binding.resize) binding.resize(static_cast<std::size_t>(target.count));
      });
    }
  });
  PageBuffer uncast;
  const auto put = [&](const Target& target, std::span<std::byte> into,
                       std::vector<ByteRange>& ranges) {
    if (target.is_cast()) {
      read_and_cast(reader, target, uncast, into);
    } else {
      fetch(target, into, ranges);
    }
  };
  with_heartbeat([&] {
    std::vector<ByteRange> ranges;
    for (const Target& target : targets) {
      if (!target.binding->memory) continue;
      const ByteView memory = target.binding->memory();  // Found to be writable.
      put(target, {const_cast<std::byte*>(memory.data()), memory.size()}, ranges);
    }
    reader.read(ranges);
  });
  PageBuffer buffer;
  for (const Target& target : targets) {
    if (!target.binding->copy_in) continue;
    const auto staged = buffer.take(target.count * size_of(target.binding->type));
    std::vector<ByteRange> ranges;
    put(target, staged, ranges);
    with_heartbeat([&] { reader.read(ranges); });
    without_heartbeat(
        [&] { naming_entry("restore", *target.name, [&] { target.binding->copy_in(staged); }); });
  }
}

void note_restored(const Summary& summary, const State& state,
                   const std::set<std::string>& left_out) {
  if (!RestoreLedger::is_for(summary)) return;
  std::vector<std::string> names;
  for (const auto& [name, entry] : StateAccess::entries(state)) {
    if (!left_out.contains(name)) names.push_back(name);
  }
  RestoreLedger::note(summary, names);
}

}  // namespace

std::vector<std::string> restore(const StoredCheckpoint& checkpoint, const State& state,
                                 Place place, RestoreOptions options, RestoreDepth depth) {
  const WarmUpPause pause;
  with_heartbeat([&] { static_cast<void>(checkpoint.index()); });
  const Matcher matcher{checkpoint, place, options};
  std::set<std::string> left_out;
  const auto attempt = [&](const std::string& name, const auto& step) {
    try {
      step();
    } catch (const Mismatch&) {
      if (options.strict) throw;
      left_out.insert(name);
    }
  };
  std::vector<Target> targets;
  targets.reserve(StateAccess::entries(state).size());
  std::vector<std::string> kept_engines;
  for (const auto& named : StateAccess::entries(state)) {
    const std::string& name = named.first;
    if (named.second.binding.may_be_missing && checkpoint.pieces_of(name).empty()) continue;
    attempt(name, [&] {
      if (auto target = matcher.match(name, named.second)) {
        targets.push_back(std::move(*target));
      } else {
        kept_engines.push_back(name);
      }
    });
  }

  RangeReader reader{checkpoint};
  check_data(checkpoint, reader, targets);
  check_casts(matcher, reader, targets);
  without_heartbeat([&] {
    for (const Target& target : targets)
      attempt(*target.name, [&] { check_text(matcher, target); });
  });
  if (depth == RestoreDepth::check) return {left_out.begin(), left_out.end()};
  std::erase_if(targets, [&](const Target& target) { return left_out.contains(*target.name); });
  fill(reader, targets);
  if (depth == RestoreDepth::whole) note_restored(checkpoint.summary(), state, left_out);

  const int saved_ranks = checkpoint.summary().world_size;
  if (!kept_engines.empty() && place.rank == saved_ranks) {
    log(LogLevel::warning, "{} was written by {} ranks, so ranks from {} on keep their own {}",
        checkpoint.folder().filename().string(), saved_ranks, saved_ranks,
        quote_list(kept_engines));
  }
  return {left_out.begin(), left_out.end()};
}

}  // namespace baton::detail
