#pragma once

#include <baton/state.hpp>

#include <deque>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/format/state_file.hpp"
#include "checkpoint/snapshot/page_buffer.hpp"
#include "checkpoint/snapshot/pending_copy.hpp"
#include "core/process.hpp"

namespace baton::detail {

/// One rank's copy of its share of a State, in memory that is reused from save to save. The Saver
/// owns it. The training thread takes it, and the writer thread then reads it. After a `take` that
/// failed, it holds nothing of use until the next.
class Snapshot {
 public:
  struct Part {
    const Binding* binding = nullptr;
    Piece piece{};
    std::int64_t skipped = 0;  ///< Elements of the binding that come before the piece.
    bool in_rank_file = false;
    bool may_differ = false;  ///< From rank to rank, though it is replicated.
  };

  /// Replaces the last copy, which nobody may still be writing. With `share_replicated`, ranks
  /// split large replicated arrays among them; otherwise those are rank 0's. Throws Refusal if an
  /// entry does not fit its declaration, and whatever the user's callbacks throw.
  /// With `later`, large arrays are left to that, which must finish before the copy is used.
  void take(const State& state, Place place, bool share_replicated, PendingCopy* later = nullptr);

  /// From the next `take` on, every rank supplies its own value of this replicated entry.
  void mark_differing(const std::string& name) { differing_.insert(name); }
  [[nodiscard]] bool differs(const std::string& name) const { return differing_.contains(name); }

  /// A WarmUp's step, before the first `take`.
  bool warm(const DeclaredBytes& bytes, Place place, bool share_replicated);

  /// As PageBuffer's. All of `for_rank_file` lies in that buffer.
  int share() { return buffer_.share(); }
  [[nodiscard]] std::int64_t offset_of(ByteView part) const { return buffer_.offset_of(part); }

  /// Goes into state.h5, through rank 0.
  [[nodiscard]] const std::vector<Payload>& for_state_file() const { return for_state_file_; }
  /// The same, without a copy of the list. The bytes stay here.
  std::vector<Payload> release_for_state_file() { return std::exchange(for_state_file_, {}); }
  /// Takes that list back once it is written, to reuse its memory.
  void reuse(std::vector<Payload> list) { (for_state_file_ = std::move(list)).clear(); }
  /// Goes into this rank's own file, which is not written if this is empty.
  [[nodiscard]] const std::vector<Payload>& for_rank_file() const { return for_rank_file_; }

 private:
  std::set<std::string> differing_;
  PageBuffer buffer_;
  std::vector<Part> parts_;  ///< Kept for its memory: fresh pages would add to each stall.
  std::deque<std::string> texts_;
  std::vector<Payload> for_state_file_;
  std::vector<Payload> for_rank_file_;
};

/// Adds an array of `size` bytes to those of a State.
void declare_array(DeclaredBytes& bytes, Sharing sharing, bool is_in_place, std::int64_t size);

/// Throws Refusal unless the slices of each sharded entry tile it.
void check_slices(const FileContents& contents);

}  // namespace baton::detail
