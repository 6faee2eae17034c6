#include <baton/checkpoint.hpp>

#include <fmt/core.h>

#include <string_view>

#include "checkpoint/state/restore_ledger.hpp"
#include "checkpoint/storage/bucket.hpp"
#include "checkpoint/storage/standalone.hpp"
#include "checkpoint/storage/store.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "core/address.hpp"
#include "core/files.hpp"
#include "core/heartbeat.hpp"

namespace baton {
namespace {

using detail::Path;

/// Absolute, so that it outlasts a change of the working folder, and with no slash at its end.
Path existing_folder(const Path& path, std::string_view action) {
  detail::file_system().refresh(path);
  const detail::FileType type = detail::file_system().status(path).type;
  if (type != detail::FileType::directory) {
    throw Refusal(fmt::format(
        "cannot {} {}: {}", action, path.string(),
        type == detail::FileType::missing ? "there is no such folder" : "it is not a folder"));
  }
  const Path full = detail::full_path(path);
  return full.has_filename() ? full : full.parent_path();
}

}  // namespace

Checkpoint Checkpoint::open(const Path& path) {
  const Path folder = existing_folder(path, "open the checkpoint");
  if (!detail::path_exists(folder / detail::kStateFile)) {
    throw Refusal(
        fmt::format("{} is no checkpoint: it has no {}. A run keeps its checkpoints in "
                    "<trial>/checkpoints/checkpoint_<iteration>.",
                    folder.string(), detail::kStateFile));
  }
  return detail::CheckpointAccess::wrap(std::make_shared<detail::StoredCheckpoint>(folder));
}

Checkpoint Checkpoint::write(const Path& path, const State& state) {
  if (state.empty())
    throw Refusal(fmt::format("cannot write {}: the State is empty.", path.string()));
  // Other code takes the iteration from a name such as checkpoint_000007.
  const Path name = (path.has_filename() ? path : path.parent_path()).filename();
  const std::int64_t iteration = detail::iteration_named(name.string()).value_or(0);
  detail::without_heartbeat([&] { detail::write_standalone(path, state, iteration); });
  return open(path);
}

Checkpoint Checkpoint::from_directory(const Path& path, bool move) {
  detail::refuse_address(path, "the folder of from_directory");
  Checkpoint checkpoint;
  checkpoint.moves_ = move;
  checkpoint.path_ = existing_folder(path, "make a checkpoint from");
  return checkpoint;
}

std::int64_t Checkpoint::iteration() const { return stored_ ? stored_->summary().iteration : 0; }
Metrics Checkpoint::metrics() const { return stored_ ? stored_->summary().metrics : Metrics{}; }
Metrics Checkpoint::params() const {
  return stored_ ? static_cast<const Metrics&>(stored_->summary().params) : Metrics{};
}
int Checkpoint::world_size() const { return stored_ ? stored_->summary().world_size : 0; }

std::vector<Checkpoint::Entry> Checkpoint::entries() const {
  std::vector<Entry> entries;
  if (!stored_) return entries;
  for (const detail::Piece& piece : stored_->index().pieces) {
    if (piece.name.starts_with(detail::kReplicasPrefix)) continue;
    if (entries.empty() || entries.back().name != piece.name) {
      entries.push_back({piece.name, piece.type, piece.shape});
    }
  }
  return entries;
}

std::vector<std::string> Checkpoint::restore(const State& state, RestoreOptions options) const {
  return detail::CheckpointAccess::restore(*this, state, options, detail::RestoreDepth::whole);
}

std::vector<std::string> detail::CheckpointAccess::restore(const Checkpoint& checkpoint,
                                                           const State& state,
                                                           RestoreOptions options,
                                                           RestoreDepth depth) {
  const auto& stored = checkpoint.stored_;
  if (!stored || stored->summary().has_files) {
    throw Refusal(
        fmt::format("cannot restore a State from {}: it holds the program's own files. "
                    "Read them from as_directory().",
                    checkpoint.path().string()));
  }
  if (stored->summary().is_point && !stored->source().has(kStateFile)) {
    throw Refusal(
        fmt::format("cannot restore from the recovery point at iteration {}: later ones have "
                    "replaced it. Restore all that is needed before the first step.",
                    checkpoint.iteration()));
  }
  try {
    return detail::restore(*stored, state, current_place(), options, depth);
  } catch (const Damage& damage) {
    if (!stored->summary().is_point) throw;
    // This is no refusal, since a restart mends it.
    throw Error(fmt::format(
        "cannot restore from the recovery point at iteration {}: {}. If ranks now hold other parts "
        "of the state than before, start the job again, which brings all parts to every host.",
        checkpoint.iteration(), damage.what()));
  }
}

void Checkpoint::discard(const std::string& prefix) const {
  if (!stored_) return;
  detail::RestoreLedger::note(
      stored_->summary(), {prefix.ends_with('/') ? prefix.substr(0, prefix.size() - 1) : prefix});
}

Path Checkpoint::as_directory() const {
  if (!stored_) return path_;
  if (!stored_->summary().has_files) {
    throw Refusal(
        fmt::format("{} has no folder of files: it was made from a State. Read it with "
                    "restore().",
                    path_.string()));
  }
  if (detail::is_address(path_)) {
    Path copy;
    detail::with_heartbeat([&] { copy = detail::download_files(*stored_); });
    return copy;
  }
  if (!stored_->is_verified()) detail::with_heartbeat([this] { stored_->verify(); });
  // An empty folder does not survive a stay in a bucket.
  for (const std::string& inner : stored_->index().folders) {
    if (!detail::path_exists(path_ / inner)) detail::make_directories(path_ / inner);
  }
  return path_ / detail::kFilesFolder;
}

}  // namespace baton
