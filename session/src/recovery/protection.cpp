#include "recovery/protection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "collectives.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "core/threads.hpp"
#include "flags.hpp"
#include "recovery/partners.hpp"
#include "session/channel/messages.hpp"

namespace baton::detail {
namespace {

constexpr Call kProtectCall{Call::Kind::protect};

Seconds steady_now() { return std::chrono::steady_clock::now().time_since_epoch(); }

std::uint64_t checksum_of_sums(const std::vector<std::uint64_t>& sums) {
  return checksum(std::as_bytes(std::span{sums}));
}

}  // namespace

/// What a rank brings to `prepare`.
struct Protection::Needs {
  std::uint64_t layout = 0;
  std::uint64_t values = 0;
  std::int64_t small_bytes = 0;

  void serialize(auto& archive, unsigned /*version*/) {
    fields(archive, layout, values, small_bytes);
  }
};

Protection::Protection(Session& session, Channel& channel, Controller* controller)
    : session_(session),
      channel_(channel),
      run_(session.context()),
      controller_(controller),
      ranks_{run_.points.folder, channel.roster().node(channel.place().rank), channel.place().rank},
      slot_(other_slot(run_.points.start_slot)),
      pace_(run_.points.interval, steady_now()),
      has_given_up_(!run_.points.folder) {
  moment_.unsaved_since = run_.points.unsaved_since;
  if (has_given_up_) return;
  for (const TrialResources::Node& node : channel.roster().resources.nodes)
    shares_ = std::max(shares_, static_cast<int>(node.ranks.size()));
  const auto try_to = [this](const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      failure_ = error.what();
    }
    return !has_any_failed();
  };
  if (!try_to([this] {
        channel_.is_node_leader() ? ranks_.folder->create(run_.sees_storage) : void();
      }) ||
      !try_to([this] { run_.points.folder->join(run_.points.token, ranks_.rank); })) {
    return;
  }
  if (ranks_.node.ranks.size() > 1)
    watcher_ = start_ticker(std::chrono::milliseconds{10}, [this] { ranks_.check(); });
}

Protection::~Protection() { end(); }

void Protection::protect(Protected what) {
  end();
  what_ = std::move(what);
  has_ended_ = false;
  is_prepared_ = false;
  promise_check_ = {};
  pace_.set_budget(is_adapters() ? PointPace::kUnasked : PointPace::kAskedFor);
  memory_.reset();
  // With no points there is nobody to watch, but the fence still ends the protection.
  const NodeRanks watched = has_given_up_ ? NodeRanks{} : ranks_;
  const auto basis = is_adapters() ? StableMemory::Basis::guess : StableMemory::Basis::promise;
  if (what_.fence != nullptr)
    what_.fence->memory_ = memory_ = std::make_shared<StableMemory>(watched, slot_, basis);
  const auto describe_loss = [watched]() -> std::string {
    const auto dead = watched.find_dead();
    return dead ? fmt::format("rank {} on {} has died", *dead, watched.node.host)
                : "a rank has died";
  };
  channel_.attempt().set_rescuer(
      {[memory = memory_] { memory ? memory->rescue() : void(); }, describe_loss});
  channel_.exchange(kProtectCall);
}

void Protection::end() {
  has_ended_ = true;
  if (memory_) memory_->end();
}

void Protection::rescue() const {
  if (memory_) memory_->rescue();
}

Flags Protection::own_flags() const {
  const bool is_restless = memory_ && !memory_->restless_array().empty();
  const bool cannot_mark =
      !memory_ || is_restless || pace_.are_marks_costly() || (is_prepared_ && !contents_.can_mark);
  return flag_if(has_ended_ || (memory_ && memory_->has_ended()), kUnprotected) |
         flag_if(cannot_mark, kCannotMark) | flag_if(!failure_.empty(), kPointsFailed);
}

bool Protection::makes_points() const {
  return !has_given_up_ && !has_flag(channel_.last_flags() | own_flags(), kUnprotected);
}

bool Protection::is_marking() const {
  return makes_points() && !has_flag(channel_.last_flags(), kCannotMark);
}

bool Protection::is_point_due() const {
  // A rescue has no copy on a partner.
  const bool lacks_copy =
      points_ == 0 && channel_.roster().resources.nodes.size() > 1 && run_.starts_from_point();
  return is_prepared_ && (lacks_copy || pace_.is_point_due(steady_now()));
}

const State* Protection::state_for_stop() const {
  if (is_adapters() || has_flag(channel_.last_flags(), kUnprotected)) return nullptr;
  return &what_.for_stop();
}

void Protection::note_save() {
  moment_.unsaved_since = unix_time();
  pace_.note_save(steady_now());
  has_just_saved_ = true;
}

bool Protection::has_any_failed() {
  const std::string failure = ask_root(channel_, kProtectCall, failure_, first_text);
  if (failure.empty()) return false;
  has_given_up_ = true;
  if (memory_) memory_->let_change();
  files_.clear();
  if (channel_.is_root()) {
    log(LogLevel::warning,
        "going on with checkpoints alone, and no recovery points: {}. See recovery.folder.",
        failure);
  }
  // The program may still read the point that it started from.
  if (channel_.is_node_leader() && (points_ > 0 || !run_.starts_from_point()))
    with_heartbeat([this] { ranks_.folder->remove(); });
  return true;
}

void Protection::guarded(const std::function<void()>& work) {
  try {
    if (failure_.empty()) work();
  } catch (const IoError& error) {
    failure_ = error.what();
  } catch (const Refusal& refusal) {
    if (!is_adapters()) session_.fail_together();
    failure_ = refusal.what();
  } catch (...) {
    session_.fail_together();
  }
}

void Protection::gather() {
  session_.shards().check_can_save();
  moment_.time = unix_time();
  moment_.positions = session_.shards().positions();
  states_ = what_.for_point();
  contents_.gather(states_, channel_.place(), memory_ != nullptr, differing_, are_ranks_alike_);
}

void Protection::mark(std::int64_t iteration, bool is_past_report, std::int64_t awaited_save) {
  if (!makes_points()) return;
  if (has_flag(channel_.last_flags(), kPointsFailed)) {
    session_.collective([this](Channel& /*channel*/) { has_any_failed(); });
    return;
  }
  ++mark_;
  moment_.iteration = iteration;
  moment_.is_past_report = is_past_report;
  moment_.awaited_save = awaited_save;
  if (memory_ && !is_adapters())
    guarded([this] { promise_check_.look(*memory_, what_.for_point); });
  if (!is_prepared_) {
    guarded([this] { gather(); });
    session_.collective([this](Channel& /*channel*/) {
      // An adapter's program may yet restore the rest before its first save.
      const auto dropped = session_.find_dropped_entries();
      if (!dropped.empty()) guarded([&] { throw Refusal(dropped); });
      if (controller_ != nullptr) controller_->expect_points();
      comparisons_ = 0;
      if (!prepare()) return;
      constexpr double kBytesPerSecond = 3e9;
      const std::int64_t bytes = (bytes_in(contents_.shared) / std::ssize(ranks_.node.ranks)) +
                                 bytes_in(contents_.common) + bytes_in(contents_.own);
      pace_.guess_point_cost(Seconds{static_cast<double>(bytes) / kBytesPerSecond});
    });
  }
  const Seconds began = steady_now();
  const bool marks = is_marking();
  if (marks) guarded([this] { write_mark(); });
  const Seconds ended = steady_now();
  pace_.note_mark(ended, marks ? std::optional{ended - began} : std::nullopt);
}

bool Protection::find_differing(const std::vector<std::uint64_t>& sums) {
  std::vector<std::uint64_t> least = sums;
  std::vector<std::uint64_t> most = sums;
  all_reduce(channel_, std::as_writable_bytes(std::span{least}), ElementType::uint64, Op::min);
  all_reduce(channel_, std::as_writable_bytes(std::span{most}), ElementType::uint64, Op::max);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (least[i] != most[i]) differing_.insert(contents_.shared[i].piece.name);
  }
  return least != most;
}

void Protection::make_room(const std::vector<Needs>& needs) const {
  const auto small = [&](int rank) { return needs[static_cast<std::size_t>(rank)].small_bytes; };
  std::int64_t bytes = 2 * bytes_in(contents_.shared);
  for (const int rank : ranks_.node.ranks) {
    bytes += (contents_.can_mark ? 4 : 2) * small(rank);
    for (const int other : partners_kept_by(channel_.roster(), rank)) bytes += 2 * small(other);
  }
  ranks_.folder->require_room(bytes);
}

bool Protection::prepare() {
  std::vector<std::uint64_t> sums;
  const auto add_up = [&] { sums = checksums_of(contents_.shared, comparisons_); };
  if (channel_.place().world_size > 1) guarded([&] { without_heartbeat(add_up); });
  const Needs own{layout_of(contents_.shared) + contents_.replicated, checksum_of_sums(sums),
                  bytes_in(contents_.common) + bytes_in(contents_.own)};
  const auto needs =
      ask_root(channel_, kProtectCall, own, [](const std::vector<Needs>& all) { return all; });
  if (has_flag(channel_.last_flags(), kPointsFailed)) return !has_any_failed();
  const auto is_same = [&](std::uint64_t Needs::* field) {
    return std::ranges::count(needs, own.*field, field) == std::ssize(needs);
  };
  // Ranks that declare different entries, as a pipeline's stages do, each keep all of their own.
  if (are_ranks_alike_ &&
      (!is_same(&Needs::layout) || (!is_same(&Needs::values) && find_differing(sums)))) {
    are_ranks_alike_ = is_same(&Needs::layout);
    guarded([this] {
      contents_.gather(states_, channel_.place(), memory_ != nullptr, differing_, are_ranks_alike_);
    });
    return prepare();
  }
  if (channel_.is_node_leader()) {
    try {
      make_room(needs);
    } catch (const Error& error) {
      failure_ = error.what();
    }
  }
  ++comparisons_;
  const bool is_first = !std::exchange(is_prepared_, true);
  if (has_any_failed()) return false;
  for (int share = 0; is_first && contents_.can_mark && share < shares_; ++share) {
    if (!ranks_.has_share(share) || contents_.shared.empty()) continue;
    guarded([&] {
      ranks_.folder->reserve(part_name(PartKind::shared, share, slot_),
                             bytes_in(contents_.shared) / shares_);
    });
  }
  return true;
}

PartLabel Protection::label_now(const std::vector<std::uint64_t>& samples) const {
  return {.token = run_.points.token,
          .world_size = channel_.place().world_size,
          .shares = contents_.shared.empty() ? 0 : shares_,
          .first_mark = mark_,
          .last_mark = mark_,
          .fingerprint = layout_of(contents_.shared) + checksum_of_sums(samples),
          .moment = moment_,
          .are_ranks_alike = are_ranks_alike_};
}

void Protection::write_small_parts(PartLabel label, char slot) {
  label.number = ranks_.rank;
  // The common part comes last, since a rescue goes by that.
  for (const PartKind kind : {PartKind::own, PartKind::common}) {
    label.kind = kind;
    const std::string name = part_name(kind, label.number, slot);
    std::unique_ptr<File>& file = files_[name];
    if (!file) file = ranks_.folder->open(name);
    write_part(*file, label, kind == PartKind::own ? contents_.own : contents_.common);
  }
  const Shards& shards = session_.shards();
  if (controller_ != nullptr)
    controller_->note_point(moment_.iteration + shards.progress().steps + shards.loop_steps());
}

void Protection::write_mark() {
  gather();
  if (!contents_.can_mark) return;
  std::vector<std::uint64_t> samples = samples_of(contents_.shared);
  const PartLabel label = label_now(samples);
  memory_->settle(label, contents_.shared, std::move(samples),
                  [&] { write_small_parts(label, mark_ % 2 == 0 ? '0' : '1'); });
}

void Protection::write_point() {
  PartLabel label = label_now(samples_of(contents_.shared));
  write_small_parts(label, slot_);
  label.kind = PartKind::shared;
  for (label.number = 0; label.number < label.shares; ++label.number) {
    if (ranks_.has_share(label.number))
      write_share(*ranks_.folder, label, mark_, slot_, contents_.shared);
  }
}

void Protection::make_point_if_due() {
  if (std::exchange(has_just_saved_, false) || !makes_points() ||
      !has_flag(channel_.last_flags(), kPointIsDue)) {
    return;
  }
  const Seconds began = steady_now();
  guarded([this] { gather(); });
  session_.collective([&](Channel& /*channel*/) {
    // This one overwrites the point that the attempt started from.
    if (points_ == 1 && channel_.is_node_leader()) guarded([this] { remove_unused_files(); });
    if (!prepare()) return;
    guarded([this] { without_heartbeat([this] { write_point(); }); });
    if (channel_.roster().resources.nodes.size() > 1) {
      // The journal must outlive rank 0's host too.
      if (controller_ != nullptr) guarded([this] { controller_->sync_reports(); });
      if (has_any_failed()) return;
      guarded([this] { copy_to_partners(channel_, *ranks_.folder, slot_); });
    }
    pace_.note_save(steady_now());
    if (has_any_failed()) return;
    slot_ = other_slot(slot_);
    if (memory_) memory_->set_slot(slot_);
    pace_.note_point(steady_now(), steady_now() - began);
    ++points_;
  });
}

/// The attempt before may have had other ranks here.
void Protection::remove_unused_files() const {
  std::set<std::string> used;
  for (const char slot : {'a', 'b', '0', '1'}) {
    for (int share = 0; share < shares_; ++share)
      used.insert(part_name(PartKind::shared, share, slot));
    for (const int rank : ranks_.node.ranks) {
      std::vector<int> kept = partners_kept_by(channel_.roster(), rank);
      kept.push_back(rank);
      for (const int one : kept)
        used.insert({part_name(PartKind::common, one, slot), part_name(PartKind::own, one, slot)});
    }
  }
  ranks_.folder->keep_only(used);
}

}  // namespace baton::detail
