#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

inline constexpr std::string_view kCheckpointsFolder = "checkpoints";
/// Begins the name of a save that has not been committed.
inline constexpr std::string_view kStagingPrefix = ".saving_";

/// An empty file in a checkpoint's folder, which keeps it from being pruned.
inline constexpr std::string_view kPinFile = "pinned";
/// It sees what another host has just done.
bool is_pinned(const Path& checkpoint);

/// "checkpoint_000012".
std::string checkpoint_name(std::int64_t iteration);
/// Nothing unless `name` is just what `checkpoint_name` gives.
std::optional<std::int64_t> iteration_named(std::string_view name);

/// The committed checkpoints in a trial's folder. Anyone may list them, from any thread; only the
/// holder of the lease changes them. Every change is one atomic rename, so a folder with a
/// checkpoint's name is whole after any failure. Calls throw IoError.
class CheckpointStore {
 public:
  explicit CheckpointStore(const Path& trial_dir) : folder_(trial_dir / kCheckpointsFolder) {}

  [[nodiscard]] const Path& folder() const { return folder_; }
  /// By iteration.
  [[nodiscard]] std::map<std::int64_t, Path> list() const;
  [[nodiscard]] std::set<std::int64_t> iterations() const;
  /// The names of those that were set aside as damaged.
  [[nodiscard]] std::vector<std::string> list_damaged() const;
  /// Whether these are several, and damage to one shared file would cost them all.
  [[nodiscard]] bool rest_on_one_file(const std::set<std::int64_t>& iterations) const;

  /// Deletes a checkpoint, unless it is pinned. Files in it that Baton did not write stay, in
  /// `leftover_<name>`.
  void prune(const Path& checkpoint) const;
  /// Renames it to `<label>_<name>`, durably, and returns that path.
  [[nodiscard]] Path set_aside(const Path& checkpoint, std::string_view label) const;

  /// Renames the saves that another job has begun, so that it cannot commit them.
  void void_unfinished_saves() const;
  /// Removes what unfinished saves and prunings have left. No save may be in flight.
  void clear_leftovers() const;

 private:
  void finish_pruning(const Path& folder) const;

  Path folder_;
};

}  // namespace baton::detail
