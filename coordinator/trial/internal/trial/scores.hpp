#pragma once

// Metrics that are added to a checkpoint after its report, as by an evaluation in another process.
// Each addition is a file of its own in the trial's scores/, so any host may write one at any time,
// with no lease. `location` is the trial's folder or address. Any thread may call these.

#include <baton/metrics.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trial/journal_reader.hpp"

namespace baton::detail {

class StoredCheckpoint;

inline constexpr std::string_view kScoresFolder = "scores";

struct ScoreFile {
  std::string name{};  ///< It never changes, and is never used again.
  std::int64_t iteration = 0;
  int attempt = 0;  ///< The one that saved the checkpoint.
};

/// Throws Refusal if they have something else under the key that ranks the checkpoints.
void require_number(const Metrics& metrics, const std::string& ranked_by);

/// Stores them durably, in scores/ and with the checkpoint, and returns that as it now reads.
/// Throws Refusal unless it is still one of a trial's checkpoints.
std::shared_ptr<const StoredCheckpoint> add_metrics(const StoredCheckpoint& checkpoint,
                                                    const Metrics& metrics);

/// The first half of that.
void write_score(const Path& location, std::int64_t iteration, int attempt, const Metrics& metrics);
/// Empty if the file is damaged.
Metrics metrics_in(const Path& location, const ScoreFile& score);
/// All that has been added to a checkpoint of a trial, by anyone.
Metrics added_metrics(const StoredCheckpoint& checkpoint);

/// By iteration, and then in the order of their writing. Throws IoError.
std::vector<ScoreFile> list_scores(const Path& location);

/// The journal's line for that checkpoint, with the added metrics in place of its own, and no
/// images. Nothing if the file is damaged, or a rewind or a resume has taken that line back.
std::optional<JournalLine> read_score(const Path& location, const ScoreFile& score, File& journal);

/// All that hold, in that order. A later value of a key at one iteration replaces an earlier one.
std::vector<JournalLine> read_scores(const Path& location);

/// Writes a small file whole or not at all, in a folder or a bucket. Of two writers, one wins.
void put_small_file(const Path& path, std::string_view text);

}  // namespace baton::detail
