#pragma once

#include <baton/checkpoint.hpp>
#include <baton/state.hpp>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/format/description.hpp"
#include "core/process.hpp"

namespace baton::detail {

/// A committed checkpoint: its source, and what it says about itself. Public Checkpoints share it.
/// Thread-safe. It holds no file open, and a call that has failed may be made again.
class StoredCheckpoint {
 public:
  /// Reads and verifies the description. Throws as Head does.
  explicit StoredCheckpoint(std::unique_ptr<const Source> source);
  explicit StoredCheckpoint(Path folder);
  /// From a summary that is already known, perhaps on a host that cannot see the folder. `cache`
  /// is as for a BucketSource.
  StoredCheckpoint(Path folder, Summary summary, Path cache = {});

  [[nodiscard]] const Source& source() const { return *source_; }
  [[nodiscard]] const Path& folder() const { return source_->location(); }
  [[nodiscard]] const Summary& summary() const { return summary_; }
  /// Read at the first call.
  [[nodiscard]] const Index& index() const;
  /// In the index's order. None if there is no such entry.
  [[nodiscard]] std::span<const Piece> pieces_of(const std::string& name) const;

  /// Checks every byte of every file, or the `share`th of `shares` even parts of them.
  /// Throws Damage.
  void verify(int share = 0, int shares = 1) const;

  /// Whether all of it has been checked, so that a restore need not check before it reads.
  [[nodiscard]] bool is_verified() const { return verified_; }
  void mark_verified() const { verified_ = true; }

 private:
  void verify_blocks(std::int64_t share, std::int64_t shares) const;

  std::unique_ptr<const Source> source_;
  Summary summary_;
  mutable std::mutex mutex_;
  mutable std::optional<Index> index_;
  mutable std::atomic<bool> verified_ = false;
};

/// How much of a restore is carried out. An adapter tries one before it leaves an object out.
enum class RestoreDepth : std::uint8_t {
  check,  ///< Nothing is changed.
  fill,   ///< The entries are filled, but do not count as restored.
  whole,
};

struct CheckpointAccess {
  static std::vector<std::string> restore(const Checkpoint& checkpoint, const State& state,
                                          RestoreOptions options, RestoreDepth depth);
  static Checkpoint wrap(std::shared_ptr<const StoredCheckpoint> stored);
  static bool moves(const Checkpoint& checkpoint) { return checkpoint.moves_; }
  /// Null for a `from_directory` checkpoint.
  static const StoredCheckpoint* stored(const Checkpoint& checkpoint) {
    return checkpoint.stored_.get();
  }
};

/// `Checkpoint::restore`, for the rank at `place`.
std::vector<std::string> restore(const StoredCheckpoint& checkpoint, const State& state,
                                 Place place, RestoreOptions options = {},
                                 RestoreDepth depth = RestoreDepth::whole);

}  // namespace baton::detail
