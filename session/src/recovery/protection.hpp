#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "recovery/contents.hpp"
#include "recovery/pace.hpp"
#include "recovery/promise_check.hpp"
#include "recovery/stable_memory.hpp"
#include "session/active_session.hpp"
#include "session/recovery/protected.hpp"

namespace baton::detail {

/// Makes an attempt's recovery points. The Session owns it from the first `protect` on, and the
/// training thread calls it.
///
/// At each *mark*, when the state is consistent, a rank copies all but its large replicated arrays.
/// A rescue adds those. A *periodic point* copies everything, on all ranks at once. Whatever the
/// ranks must agree on rides on the rounds' flags.
class Protection {
 public:
  /// Collective. `controller` is null except on rank 0.
  Protection(Session& session, Channel& channel, Controller* controller);
  Protection(const Protection&) = delete;
  Protection& operator=(const Protection&) = delete;
  ~Protection();

  /// Collective.
  void protect(Protected what);
  /// The program's memory is out of bounds from here on.
  void end();

  /// These two are collective, and are called outside any other collective call.
  void mark(std::int64_t iteration, bool is_past_report, std::int64_t awaited_save);
  void make_point_if_due();
  /// A checkpoint has been begun.
  void note_save();
  void rescue() const;

  // For the rounds.
  [[nodiscard]] Flags own_flags() const;
  /// On rank 0.
  [[nodiscard]] bool is_point_due() const;

  [[nodiscard]] bool is_adapters() const { return !what_.for_stop; }
  [[nodiscard]] bool is_marking() const;
  [[nodiscard]] bool has_broken_promise() const { return promise_check_.has_refused(); }
  /// The State that a stop should save, if there is one.
  [[nodiscard]] const State* state_for_stop() const;

 private:
  struct Needs;

  [[nodiscard]] bool makes_points() const;
  /// Collective. Whether any rank has failed, and then the points are given up.
  bool has_any_failed();
  /// A failure of the folder ends the points, and so does an adapter's Refusal. Others end the run.
  void guarded(const std::function<void()>& work);

  void gather();
  /// Collective. Compares the ranks' shared arrays, and makes room. False if points are given up.
  bool prepare();
  /// Collective. Returns whether it has found arrays that differ.
  bool find_differing(const std::vector<std::uint64_t>& sums);
  void make_room(const std::vector<Needs>& needs) const;
  [[nodiscard]] PartLabel label_now(const std::vector<std::uint64_t>& samples) const;
  void write_small_parts(PartLabel label, char slot);
  void write_mark();
  void write_point();
  void remove_unused_files() const;

  Session& session_;
  Channel& channel_;
  const RunContext& run_;
  Controller* controller_;
  NodeRanks ranks_;
  int shares_ = 0;

  Protected what_;
  bool has_ended_ = false;
  std::shared_ptr<StableMemory> memory_;  ///< Null without a fence.
  PromiseCheck promise_check_;

  std::int64_t mark_ = 0;
  Moment moment_;
  States states_;
  PointContents contents_;
  std::set<std::string> differing_;
  bool are_ranks_alike_ = true;
  std::uint64_t comparisons_ = 0;
  bool is_prepared_ = false;

  char slot_;  ///< For the next point.
  std::int64_t points_ = 0;
  bool has_just_saved_ = false;
  std::map<std::string, std::unique_ptr<File>> files_;
  PointPace pace_;
  std::string failure_;
  bool has_given_up_ = false;
  std::jthread watcher_;
};

}  // namespace baton::detail
