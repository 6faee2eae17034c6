#pragma once

// run.json, and the files in which ranks say why they aborted. Only the holder of the trial's lease
// writes run.json, and replaces it atomically, so any thread or process may read it at any time.

#include <baton/checkpoint_config.hpp>
#include <baton/metrics.hpp>
#include <baton/result.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.hpp"
#include "core/json.hpp"
#include "trial/provenance.hpp"

namespace baton::detail {

inline constexpr int kRunVersion = 1;
inline constexpr std::int64_t kMostSkipped = std::int64_t{1} << 50;
inline constexpr std::string_view kRunFile = "run.json";

struct AttemptRecord {
  int number = 0;
  Status status = Status::running;
  /// Its error, or what stopped it. Empty for a failed attempt that died without recording why.
  std::string reason{};
  double started = 0;
  double ended = 0;  ///< 0 while it runs. For one that died, its last sign of life.
  std::int64_t start_iteration = 0;
  std::int64_t end_iteration = 0;
  int world_size = 0;
  std::vector<std::string> hosts{};
  std::string job{};
  std::optional<std::vector<std::string>> arguments{};
  std::string threads{};  ///< Rank 0's OMP_NUM_THREADS.
  std::string points{};   ///< The token on its recovery points. A rewind voids them by clearing it.
  std::string start_point{};    ///< The name of the one that it started from, if any,
  double start_point_time = 0;  ///< and when that was made.
  /// Nothing where the journal has no steps.
  std::optional<std::int64_t> start_step{};
  std::optional<std::int64_t> end_step{};
  Provenance provenance{};
};

/// The checkpoint that a branch began from. It may be gone by now.
struct Parent {
  std::string id{};  ///< Its trial's. Empty if that is not known.
  Path checkpoint{};
  std::int64_t iteration = 0;
  int attempt = 0;  ///< The one that saved it, or 0 if that is not known.
  std::optional<std::int64_t> step{};

  /// Its trial's. Empty for a checkpoint that lay in none.
  [[nodiscard]] Path folder() const;
};

/// Batches that `baton rewind --skip` has taken out of a stream, numbered as if none were.
struct SkippedBatches {
  std::string dataset{};
  std::int64_t first = 0;
  std::int64_t end = 0;
  std::int64_t iteration = 0;  ///< That the trial was rewound to,
  double time = 0;             ///< and when.

  template <typename Archive>
  void serialize(Archive& archive, unsigned /*version*/) {
    archive & dataset & first & end;
  }
};

/// What run.json holds.
struct RunRecord {
  std::string id{};
  std::string experiment{};
  std::string trial{};
  Metrics settings{};
  Metrics params{};
  std::vector<AttemptRecord> attempts{};
  std::vector<SkippedBatches> skips{};
  std::optional<Parent> parent{};

  /// The keep rules, `metric` and `order` among the settings.
  [[nodiscard]] CheckpointConfig ranking() const;
  [[nodiscard]] bool is_finished() const {
    return !attempts.empty() && attempts.back().status == Status::finished;
  }
};

Json encode_attempt(const AttemptRecord& attempt);
Json encode_parent(const Parent& parent);
std::string encode_run_record(const RunRecord& record);

/// Nothing if the text is not a whole record, and then `problem` says why. Throws Refusal for a
/// newer format, naming `origin`.
std::optional<RunRecord> decode_run_record(std::string_view text, const Path& origin,
                                           std::string* problem = nullptr);

/// Nothing if the file is missing or damaged. Throws Refusal for a newer format.
std::optional<RunRecord> read_run_record(const Path& trial_dir);
/// For a message: why a run.json that exists gave no record, or one with no attempt.
std::string run_record_problem(const Path& trial_dir);

/// Records why an attempt is about to abort. Any rank that sees the storage may call it, without
/// rank 0's help. Returns false if another already has. Never throws.
bool record_abort_reason(const Path& trial_dir, int attempt, Status status,
                         const std::string& message);

/// An empty file, for an attempt that had no room to record how it ended.
Path full_disk_marker(const Path& trial_dir, int attempt);

void clear_abort_reason(const Path& trial_dir, int attempt);

/// Completes the record of an attempt that died, from the journal and its abort reason.
void complete_dead_attempt(const Path& trial_dir, AttemptRecord& attempt);

int exit_code_of(Status status);
std::optional<Status> status_named(std::string_view name);

}  // namespace baton::detail
