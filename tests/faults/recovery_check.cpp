#include "faults/recovery_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "checkpoint/storage/store.hpp"
#include "checkpoint/storage/stored_checkpoint.hpp"
#include "trial/journal_reader.hpp"

namespace baton::testing {
namespace {

std::vector<std::string> journal_lines(const Disk& disk) {
  std::istringstream text{disk.tree()[fmt::format("{}/metrics.jsonl", kTrial)]};
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

class Inspector {
 public:
  explicit Inspector(Format format) : format_(format) {}

  Complaints complaints;

  /// What holds at any instant.
  void inspect(const Moment& moment) {
    SimulatedFileSystem files{moment.disk};
    const detail::ScopedFileSystem scope{files};
    const Promises& promises = moment.promises;
    try {
      std::int64_t latest = 0;
      const auto stored = detail::CheckpointStore{kTrial}.list();
      for (const auto& [iteration, folder] : stored) {
        if (iteration == promises.damaged && !has_been_set_aside(moment.disk)) continue;
        detail::StoredCheckpoint{folder}.verify();
        expect(has_right_values(Checkpoint::open(folder), format_), "a checkpoint mixes steps");
        latest = iteration;
      }
      expect(promises.durable.empty() || latest >= *promises.durable.rbegin(),
             "the latest durable checkpoint is lost");
      expect(!promises.durable.contains(kBest) || stored.contains(kBest), "the best one is lost");
      expect(counts_up_to(std::max(latest, promises.finished_at), journal_lines(moment.disk)),
             "the journal does not have each iteration once");
      expect(promises.finished_at == 0 || Result::open(kTrial).status == Status::finished,
             "the run is no longer finished");
    } catch (const Error& error) {
      complaints.emplace_back(error.what());
    }
  }

  /// What holds after a run with no faults.
  void inspect_repaired(const Moment& moment, std::int64_t steps) {
    const Promises& promises = moment.promises;
    expect(std::ssize(journal_lines(moment.disk)) == steps, "the journal has lines to spare");
    expect(promises.damaged == 0 || has_been_set_aside(moment.disk), "a damaged one was deleted");
    std::string journals;
    int checkpoints = 0;
    for (const auto& [path, contents] : moment.disk.tree()) {
      const auto has = [&path = path](const char* part) {
        return path.find(part) != std::string::npos;
      };
      if (has("/metrics")) journals += contents;
      if (has("/checkpoint_") && path.ends_with("/state.h5")) ++checkpoints;
      const bool is_litter = has("/.saving_") || has("/.pruning_") || has("/leftover_") ||
                             (has("/damaged_") && promises.damaged == 0);
      expect(!is_litter, "there is still " + path);
    }
    expect(checkpoints <= 2, "too many checkpoints are kept");
    for (const std::string& text : promises.journal_text) {
      expect(journals.find(text) != std::string::npos, "thrown away: " + text);
    }
  }

  void expect(bool holds, const std::string& complaint) {
    if (!holds) complaints.push_back(complaint);
  }

 private:
  static bool has_been_set_aside(const Disk& disk) {
    return std::ranges::any_of(disk.tree(), [](const auto& file) {
      return file.first.find("/damaged_checkpoint_") != std::string::npos;
    });
  }

  static bool counts_up_to(std::int64_t last, const std::vector<std::string>& lines) {
    if (std::ssize(lines) < last) return false;
    for (std::int64_t i = 1; i <= last; ++i) {
      const auto line = detail::parse_journal_line(lines[static_cast<std::size_t>(i - 1)]);
      if (!line || line->iteration != i || line->metrics.at("step") != Metrics::Value{i})
        return false;
    }
    return true;
  }

  Format format_;
};

}  // namespace

Complaints check_recovery(const Moment& moment, Format format) {
  if (format == Format::rank_files) format = Format::state;
  Inspector inspector{format};
  inspector.inspect(moment);

  Moment start = moment;
  for (const std::string& line : journal_lines(start.disk))
    start.promises.journal_text.insert(line);
  const std::int64_t steps = (start.promises.reported / 2 * 2) + 2;
  const Attempt next = attempt(start, {format, steps});
  inspector.expect(next.result.status == Status::finished && next.failed_saves.empty(),
                   "the next run did not finish: " + next.result.error);
  inspector.expect(next.complaints.empty(), "the next run restored wrong values");
  inspector.expect(
      moment.promises.trial_id.empty() || next.end.promises.trial_id == moment.promises.trial_id,
      "the trial has another id");
  inspector.inspect_repaired(next.end, steps);
  // What a killed run left unsynced must not undo what its successor promises.
  inspector.inspect(next.end.after({}));

  for (std::string& complaint : inspector.complaints) {
    complaint = fmt::format("after {}: {}", moment.label, complaint);
  }
  return inspector.complaints;
}

}  // namespace baton::testing
