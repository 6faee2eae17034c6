#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "checkpoint/state/state.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "save/save.hpp"
#include "session/channel/messages.hpp"
#include "session/checkpoint_wire.hpp"

namespace baton::detail {
namespace {

/// What a rank brings to a save.
struct Contribution {
  std::uint64_t declarations = 0;
  std::uint64_t replicas = 0;
  std::vector<Piece> for_state_file{};
  std::vector<std::string> bytes{};
  std::vector<Piece> in_rank_file{};
  bool sees_storage = false;

  void serialize(auto& archive, unsigned /*version*/) {
    fields(archive, declarations, replicas, for_state_file, bytes, in_rank_file, sees_storage);
  }
};

struct CheckedPlan {
  int rank_with_other_state = 0;  ///< 0 if there is none.
  bool replicas_differ = false;
  bool has_bad_slices = false;
  SavePlan plan{};

  void serialize(auto& archive, unsigned /*version*/) {
    fields(archive, rank_with_other_state, replicas_differ, has_bad_slices, plan.has_rank_files,
           plan.relayed);
  }
};

CheckedPlan merge_contributions(std::vector<Contribution>& all, Save& save) {
  CheckedPlan checked;
  FileContents& state_file = save.state_file;
  for (int rank = 0; Contribution & each : all) {
    if (each.declarations != all[0].declarations) return {.rank_with_other_state = rank};
    checked.replicas_differ = checked.replicas_differ || each.replicas != all[0].replicas;
    if (!each.in_rank_file.empty() && !each.sees_storage) checked.plan.relayed.push_back(rank);
    const std::vector<std::string>& bytes = save.gathered.emplace_back(std::move(each.bytes));
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      state_file.payloads.push_back({std::move(each.for_state_file[i]), bytes_of(bytes[i])});
    }
    for (const Piece& piece : each.in_rank_file) {
      if (piece.rank != rank) state_file.written_by[piece.rank] = rank;
    }
    std::ranges::move(each.in_rank_file, std::back_inserter(state_file.elsewhere));
    ++rank;
  }
  checked.plan.has_rank_files = !state_file.elsewhere.empty();
  try {
    check_slices(state_file);
  } catch (const Refusal&) {
    checked.has_bad_slices = true;
  }
  return checked;
}

/// Joined slices no longer tell which rank has an element, so it asks for them again.
void refuse_slices(Channel& channel, const Snapshot& snapshot, const FileContents& state_file) {
  std::vector<Piece> own;
  for (const Payload& payload : snapshot.for_rank_file()) own.push_back(payload.piece);
  ask_root(channel, kSaveCall, own, [&](std::vector<std::vector<Piece>>& all) {
    FileContents unjoined{.payloads = state_file.payloads};
    for (auto& pieces : all) std::ranges::move(pieces, std::back_inserter(unjoined.elsewhere));
    check_slices(unjoined);
    return true;
  });
}

void refuse_other_state(Channel& channel, const State& state, int rank) {
  using Lines = std::vector<std::string>;
  const bool is_asked = channel.is_root() || channel.place().rank == rank;
  const Lines own = is_asked ? shared_declarations(state) : Lines{};
  ask_root(channel, kSaveCall, own, [&](const std::vector<Lines>& all) -> bool {
    const Lines& ours = all[0];
    const Lines& theirs = all[static_cast<std::size_t>(rank)];
    const auto [our_line, their_line] = std::ranges::mismatch(ours, theirs);
    throw Refusal(fmt::format(
        "ranks disagree on the State: where rank 0 declares {}, rank {} declares {}. Replicated "
        "and sharded entries must be declared alike on every rank; per_rank ones may differ.",
        our_line == ours.end() ? "nothing" : *our_line, rank,
        their_line == theirs.end() ? "nothing" : *their_line));
  });
}

std::vector<std::string> find_differing(Channel& channel, const State& state,
                                        const std::vector<std::uint64_t>& own) {
  const auto zeros = from_root(channel, kSaveCall, [&] { return own; });
  std::vector<std::string> names;
  for (std::size_t i = 0; const auto& [name, entry] : StateAccess::entries(state)) {
    if (entry.sharing == Sharing::per_rank) continue;
    if (own.at(i) != zeros.at(i)) names.push_back(name);
    ++i;
  }
  return ask_root(channel, kSaveCall, names, [](const std::vector<std::vector<std::string>>& all) {
    std::set<std::string> found;
    for (const auto& each : all) found.insert(each.begin(), each.end());
    std::vector<std::string> sorted(found.begin(), found.end());
    log(LogLevel::warning,
        "the ranks hold different values of the replicated {}. Each rank's is saved, so the run "
        "resumes only on {} ranks. Keep them equal, or declare them per_rank.",
        quote_list(sorted), all.size());
    return sorted;
  });
}

}  // namespace

SavePlan agree_on_plan(Channel& channel, const State& state, Snapshot& snapshot, bool sees_storage,
                       Save& save) {
  Contribution own{.sees_storage = sees_storage};
  own.declarations = save.checksums.declarations();
  own.replicas = checksum(std::as_bytes(std::span{save.checksums.replicas()}));
  for (const Payload& payload : save.rank_file.payloads) own.in_rank_file.push_back(payload.piece);
  join_adjacent(own.in_rank_file);
  if (channel.is_root()) {
    save.state_file.payloads = snapshot.release_for_state_file();
  } else {
    for (const auto& [piece, bytes] : snapshot.for_state_file()) {
      own.for_state_file.push_back(piece);
      own.bytes.emplace_back(text_of(bytes));
    }
  }
  CheckedPlan checked = ask_root(channel, kSaveCall, own, [&](std::vector<Contribution>& all) {
    return merge_contributions(all, save);
  });
  if (const int rank = checked.rank_with_other_state; rank != 0)
    refuse_other_state(channel, state, rank);
  if (checked.has_bad_slices) refuse_slices(channel, snapshot, save.state_file);
  if (checked.replicas_differ)
    checked.plan.differing = find_differing(channel, state, save.checksums.replicas());
  return std::move(checked.plan);
}

}  // namespace baton::detail
