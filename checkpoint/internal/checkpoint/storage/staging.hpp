#pragma once

// Fills the folder in which a checkpoint waits for its name. Ranks hand their files to rank 0
// through that folder alone, so a commit finishes with no help from the training threads.

#include <atomic>
#include <functional>

#include "checkpoint/format/state_file.hpp"

namespace baton::detail {

/// Writes a rank's file with `write`, under a temporary name that it loses once it is synced.
void stage_rank_file(const Path& staging, int rank, const std::function<void(File&)>& write);

/// Completes the folder on rank 0: waits for the ranks' files that `contents` refers to, takes the
/// checksums of the program's own files, writes state.h5 and syncs everything. It gives up waiting,
/// with an Error, once `cancelled` is set.
void complete_staging(const Path& staging, StateFileWriter& writer, const FileContents& contents,
                      const std::atomic<bool>& cancelled);

}  // namespace baton::detail
