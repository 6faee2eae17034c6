#include "session/save/saver.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "checkpoint/state/declarations.hpp"
#include "checkpoint/storage/staging.hpp"
#include "core/files.hpp"
#include "save/directory.hpp"
#include "save/relay.hpp"
#include "session/channel/messages.hpp"
#include "session/save/wire.hpp"

namespace baton::detail {

/// What a rank brings to a save.
struct Saver::Offer {
  std::uint64_t declarations = 0;
  std::vector<Piece> for_state_file{};
  std::vector<std::string> bytes{};
  std::vector<Piece> in_rank_file{};
  bool needs_relay = false;

  void serialize(auto& archive, unsigned /*version*/) {
    fields(archive, declarations, for_state_file, bytes, in_rank_file, needs_relay);
  }
};

struct Saver::Assignment {
  int rank_with_other_state = 0;  ///< 0 if there is none.
  std::vector<int> relayed{};
  bool has_bad_slices = false;

  void serialize(auto& archive, unsigned /*version*/) {
    fields(archive, rank_with_other_state, relayed, has_bad_slices);
  }
};

Saver::Saver(Channel& channel, const RunContext& run, Controller* controller)
    : channel_(channel),
      run_(run),
      controller_(controller),
      store_(run.trial_dir),
      node_pool_(channel, run, snapshot_),
      warm_up_([this](const DeclaredBytes& bytes) {
        return snapshot_.warm(bytes, channel_.place(), run_.all_see_storage);
      }) {}

void Saver::begin(const Summary& summary) {
  began_ = std::chrono::steady_clock::now();
  warm_up_.stop();
  pending_.reset();
  staging_ = store_.staging_path(summary.iteration, summary.attempt);
  state_file_ = {.name = std::string{kStateFile}, .summary = summary};
  rank_file_ = {
      .name = rank_file_name(channel_.place().rank),
      .summary = {summary.iteration, summary.world_size, summary.attempt, summary.trial_id}};
  gathered_.clear();
  cancelled_ = false;
  holds_only_copy_ = false;
}

std::shared_ptr<PendingCopy> Saver::save(const Summary& summary, const State& state,
                                         bool overlaps) {
  begin(summary);
  const bool hands_over = node_pool_.begin(overlaps);
  // The copy is the writer thread's, which these cases may not use.
  if (overlaps && !hands_over && run_.sees_storage && !run_.is_simulated)
    pending_ = std::make_shared<PendingCopy>();
  snapshot_.take(state, channel_.place(), run_.all_see_storage, pending_.get());
  rank_file_.payloads = node_pool_.pool();

  const Assignment assignment = ask(channel_, kSaveCall, make_offer(state),
                                    [this](std::vector<Offer>& all) { return take_offers(all); });
  if (assignment.rank_with_other_state != 0)
    refuse_other_state(state, assignment.rank_with_other_state);
  if (assignment.has_bad_slices) check_unjoined_slices();
  if (run_.is_simulated) rank_file_.payloads.clear();
  launch(run_.is_simulated ? "" : relay_rank_files(assignment.relayed));
  return pending_;
}

void Saver::save(const Summary& summary, const std::optional<Checkpoint>& directory) {
  begin(summary);
  launch(run_.is_simulated ? "" : move_directories(channel_, run_, staging_, directory));
}

Saver::Offer Saver::make_offer(const State& state) const {
  Offer offer;
  if (channel_.place().world_size > 1) offer.declarations = digest_of_shared_declarations(state);
  for (const Payload& payload : rank_file_.payloads) offer.in_rank_file.push_back(payload.piece);
  join_adjacent(offer.in_rank_file);
  offer.needs_relay = !offer.in_rank_file.empty() && !run_.sees_storage;
  if (channel_.is_root()) return offer;
  for (const auto& [piece, bytes] : snapshot_.for_state_file()) {
    offer.for_state_file.push_back(piece);
    offer.bytes.emplace_back(text_of(bytes));
  }
  return offer;
}

Saver::Assignment Saver::take_offers(std::vector<Offer>& offers) {
  Assignment assignment;
  state_file_.payloads = snapshot_.for_state_file();
  for (int rank = 0; Offer & offer : offers) {
    if (offer.declarations != offers[0].declarations) return {.rank_with_other_state = rank};
    if (offer.needs_relay) assignment.relayed.push_back(rank);
    const std::vector<std::string>& bytes = gathered_.emplace_back(std::move(offer.bytes));
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      state_file_.payloads.push_back({std::move(offer.for_state_file[i]), bytes_of(bytes[i])});
    }
    for (const Piece& piece : offer.in_rank_file) {
      if (piece.rank != rank) state_file_.written_by[piece.rank] = rank;
    }
    std::ranges::move(offer.in_rank_file, std::back_inserter(state_file_.elsewhere));
    ++rank;
  }
  try {
    check_slices(state_file_);
  } catch (const Refusal&) {
    assignment.has_bad_slices = true;
  }
  return assignment;
}

/// Refuses the slices. Joined ones no longer tell which rank has an element, so it asks again.
void Saver::check_unjoined_slices() {
  std::vector<Piece> own;
  for (const Payload& payload : snapshot_.for_rank_file()) own.push_back(payload.piece);
  ask(channel_, kSaveCall, own, [this](std::vector<std::vector<Piece>>& all) {
    state_file_.elsewhere.clear();
    for (auto& pieces : all) std::ranges::move(pieces, std::back_inserter(state_file_.elsewhere));
    check_slices(state_file_);
    return true;
  });
}

void Saver::refuse_other_state(const State& state, int rank) {
  const bool is_asked = channel_.is_root() || channel_.place().rank == rank;
  using Lines = std::vector<std::string>;
  const auto message = ask(
      channel_, kSaveCall, is_asked ? shared_declarations(state) : Lines{},
      [&](const std::vector<Lines>& all) {
        const Lines& ours = all[0];
        const Lines& theirs = all[static_cast<std::size_t>(rank)];
        const auto [our_line, their_line] = std::ranges::mismatch(ours, theirs);
        return fmt::format(
            "ranks disagree on the State: where rank 0 declares {}, rank {} declares {}. "
            "Replicated "
            "and sharded entries must be declared alike on every rank; per_rank ones may differ.",
            our_line == ours.end() ? "nothing" : *our_line, rank,
            their_line == theirs.end() ? "nothing" : *their_line);
      });
  channel_.fail({Ending::Kind::refused, message}, true);
}

std::string Saver::relay_rank_files(const std::vector<int>& ranks) {
  const auto send = [this](const CreateFile& create) {
    const auto file = create(rank_file_.name);
    without_heartbeat([this] { rank_file_writer_.prepare(rank_file_); });
    rank_file_writer_.write(*file, rank_file_);
    file->sync();
    file->close();
    rank_file_.payloads.clear();
  };
  const auto receive = [this](const std::string& name) {
    file_system().make_directory(staging_);
    return file_system().open(staging_ / name, OpenMode::create);
  };
  std::string failure;
  for (const int rank : ranks) {
    try {
      relay(channel_, kSaveCall, rank, {0}, send, receive);
    } catch (const IoError& error) {
      if (failure.empty()) failure = error.what();
    }
  }
  return failure;
}

void Saver::launch(std::string failure) {
  holds_only_copy_ = state_file_.summary.has_files && failure.empty();
  const bool writes = channel_.is_root() || !rank_file_.payloads.empty();
  if (writes && !hdf5_is_thread_safe()) {
    without_heartbeat([this] {
      if (!rank_file_.payloads.empty()) rank_file_writer_.prepare(rank_file_);
      if (channel_.is_root()) state_file_writer_.prepare(state_file_);
    });
  }
  if (controller_ != nullptr) controller_->note_save(std::chrono::steady_clock::now() - began_);
  // Nothing is written before every rank has come this far, so no checkpoint waits for a rank that
  // has failed. This meeting also brings a verdict that knows of the save.
  channel_.meet(kSaveCall);

  is_in_flight_ = true;
  if (!writes) return;
  auto committed = std::make_shared<bool>(false);
  own_part_ = writer_.submit([this, committed, failure = std::move(failure)] {
    write(failure);
    *committed = true;
  });
  if (controller_ != nullptr) {
    writer_.submit([this, committed] {
      if (*committed) controller_->prune();
    });
  }
}

void Saver::write(const std::string& failure) {
  if (pending_) pending_->finish();
  try {
    if (!failure.empty()) throw Error(failure);
    if (!rank_file_.payloads.empty()) {
      stage_rank_file(staging_, channel_.place().rank,
                      [this](File& file) { rank_file_writer_.write(file, rank_file_); });
    }
    if (controller_ != nullptr) {
      if (!run_.is_simulated)
        complete_staging(staging_, state_file_writer_, state_file_, cancelled_);
      controller_->commit(staging_, state_file_.summary.iteration);
    }
  } catch (...) {
    failed_here_ = true;
    throw;
  }
}

std::string Saver::await_own_part() {
  try {
    if (own_part_.valid()) wait_with_heartbeat(std::move(own_part_));
    return {};
  } catch (const std::exception& error) {
    failed_here_ = false;
    return fmt::format("{} could not save {}: {}. Older checkpoints are untouched.",
                       channel_.roster().name(channel_.place().rank),
                       checkpoint_name(state_file_.summary.iteration), error.what());
  }
}

void Saver::settle(Call::Kind call) {
  if (!is_in_flight_) return;
  // Rank 0's part waits for the others' files, so it hears from them first.
  const std::string own = channel_.is_root() ? "" : await_own_part();
  last_failure_ = ask(channel_, {call}, own, [this](const std::vector<std::string>& all) {
    std::string failure = first_text(all);
    if (!failure.empty()) cancelled_ = true;
    // A call can report an error and still have done its work, as a rename over NFS can. Rank 0
    // commits only a whole checkpoint, so if it did, the save has not failed.
    const std::string at_root = await_own_part();
    failure = at_root.empty() ? "" : first_text({failure, at_root});
    if (failure.empty()) return failure;
    wait_with_heartbeat(writer_.submit([&] {
      if (holds_only_copy_) failure += rescue_files(staging_, run_.trial_dir);
      controller_->discard_failed_save();
    }));
    return failure;
  });
  is_in_flight_ = false;
  if (!last_failure_.empty()) throw SaveFailure(last_failure_);
}

void Saver::drain() {
  wait_with_heartbeat(writer_.submit([] {}));
}

}  // namespace baton::detail
