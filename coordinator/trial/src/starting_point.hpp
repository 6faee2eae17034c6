#pragma once

// Where an attempt starts. These functions are pure: Trial reads the folder and passes the facts.

#include <baton/metrics.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/format/description.hpp"
#include "checkpoint/lineage.hpp"
#include "trial/journal_reader.hpp"
#include "trial/run_record.hpp"

namespace baton::detail {

/// The checkpoints to try: the trial's own, newest first, or if it has none, `resume_from`. Throws
/// Refusal if it has only those that an earlier attempt set aside as `damaged`.
std::vector<Path> start_candidates(const Path& trial_dir, const std::map<std::int64_t, Path>& own,
                                   const std::vector<std::string>& damaged,
                                   const Path& resume_from);

/// Whether the trial has recorded `source` as its `resume_from`.
bool began_from(const RunRecord& record, const Path& source);

/// `last_line` is the journal's, and `checkpoint` as in the result.
Lineage lineage_of(const RunRecord& record, const JournalLine& last_line, std::int64_t checkpoint);

struct StartFacts {
  Path trial_dir{};
  RunRecord record{};       ///< Empty if run.json is missing or damaged.
  int journal_attempt = 0;  ///< The attempt that wrote the journal's last line.
  std::vector<Path> candidates{};
  bool has_own_checkpoints = false;   ///< If not, a candidate is `resume_from`.
  std::vector<std::string> damage{};  ///< What is wrong with each of the first candidates.
  std::optional<Summary> verified{};  ///< A recovery point, or the candidate after those.
  Metrics params{};
  std::vector<std::string> may_change{};
  std::string new_id{};  ///< For a trial that has none yet.
  Path resume_from{};
  std::optional<std::vector<std::string>> arguments{};
};

struct DamagedCheckpoint {
  Path path{};
  std::string problem{};
};

/// For messages.
std::string start_name(std::int64_t iteration, bool is_point);

struct StartingPoint {
  std::string trial_id{};
  int attempt = 0;
  std::int64_t iteration = 0;
  bool is_resume = false;    ///< The checkpoint is the trial's own, so its history carries on.
  bool is_point = false;     ///< It is a recovery point.
  bool has_record = false;   ///< run.json is readable and lists an attempt.
  bool is_finished = false;  ///< It finished, and its newest checkpoint is still good.
  std::vector<DamagedCheckpoint> damaged{};  ///< To be set aside.
  std::string changed_arguments{};           ///< A clause that names them. Empty if none has.
};

/// Throws Refusal if every candidate is damaged, if the good one is an export, or if `resume_from`
/// or params that `may_change` does not cover have changed since the trial's own checkpoint.
StartingPoint choose_start(const StartFacts& facts);

}  // namespace baton::detail
