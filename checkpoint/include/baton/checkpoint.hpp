#pragma once

#include <baton/element.hpp>
#include <baton/metrics.hpp>
#include <baton/state.hpp>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace baton {

namespace detail {
class StoredCheckpoint;
struct CheckpointAccess;
}  // namespace detail

struct RestoreOptions {
  /// If false, an entry that is missing or does not match is left as it is.
  bool strict = true;
  /// Converts a float to another of 16 to 64 bits, and an integer to another. A value that is out
  /// of the new type's range is refused.
  bool cast = false;
};

/// A checkpoint on disk. Cheap to copy. No call is collective, and all work outside a session.
class Checkpoint {
 public:
  struct Entry {
    std::string name{};
    ElementType type{};
    std::vector<std::int64_t> shape{};  ///< Empty for a scalar. Of a per-rank entry, the first.

    bool operator==(const Entry&) const = default;
  };

  /// Reads the description of a `checkpoint_<iteration>` folder. Throws Refusal if it is no
  /// checkpoint, is damaged, or has a newer format.
  static Checkpoint open(const std::filesystem::path& path);

  /// Makes the new folder `path` a checkpoint that belongs to no run, as if one rank had saved it.
  /// It appears whole and durably, or not at all. Throws Refusal if the path is taken or is among a
  /// run's checkpoints, or if an entry is only a part of its array.
  static Checkpoint write(const std::filesystem::path& path, const State& state);

  /// Names a folder of the program's own files, for `session::report`. Until it is reported it has
  /// iteration 0, world size 0, and no metrics or entries. Throws Refusal if it is no folder.
  /// The report copies the files, or with `move` takes them and leaves the folder empty.
  static Checkpoint from_directory(const std::filesystem::path& path, bool move = false);

  [[nodiscard]] std::filesystem::path path() const { return path_; }
  [[nodiscard]] std::int64_t iteration() const;
  /// Those of the report that carried it.
  [[nodiscard]] Metrics metrics() const;
  /// Those of the run that saved it.
  [[nodiscard]] Metrics params() const;
  /// The number of ranks that wrote it.
  [[nodiscard]] int world_size() const;
  /// In the order of their names.
  [[nodiscard]] std::vector<Entry> entries() const;

  /// Fills the entries that `state` names. A string or an empty vector takes the stored size.
  /// Throws Refusal, before it changes any, if one is missing, damaged, or of another type or
  /// shape. Returns the names of those that `options` let it leave out, which count as not
  /// restored.
  // NOLINTNEXTLINE(modernize-use-nodiscard): a strict one leaves nothing out
  std::vector<std::string> restore(const State& state, RestoreOptions options = {}) const;

  /// Gives up the stored entry `prefix` and those under it, or all for "". A resumed attempt may
  /// save only once each entry has been restored or given up, on any rank.
  void discard(const std::string& prefix) const;

  /// The folder of the files that were reported, verified. It lasts as long as the checkpoint is
  /// kept, and must not be changed. Throws Refusal if the checkpoint was made from a State.
  std::filesystem::path as_directory() const;  // NOLINT(modernize-use-nodiscard): it also verifies

 private:
  friend struct detail::CheckpointAccess;
  Checkpoint() = default;

  std::filesystem::path path_;
  bool moves_ = false;
  std::shared_ptr<const detail::StoredCheckpoint> stored_;
};

}  // namespace baton
