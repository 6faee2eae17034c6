#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "checkpoint/storage/store.hpp"
#include "commands/skip.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "held_trial.hpp"
#include "inspect/commands.hpp"
#include "reading/checkpoint_choice.hpp"
#include "reading/checkpoint_list.hpp"
#include "table.hpp"
#include "trial/journal.hpp"
#include "trial/journal_reader.hpp"
#include "trial/run_record.hpp"
#include "trial/trial_view.hpp"

namespace baton::inspect {
namespace {

using Checkpoints = std::map<std::int64_t, Path>;

detail::Summary require_intact(const Path& trial_dir, const Checkpoints& checkpoints,
                               std::int64_t iteration) {
  try {
    const detail::StoredCheckpoint checkpoint{checkpoints.at(iteration)};
    check_belongs(checkpoint, trial_id_of(trial_dir));
    checkpoint.verify();
    return checkpoint.summary();
  } catch (const detail::Damage& damage) {
    throw Refusal(
        fmt::format("cannot rewind {}: {}. Nothing was changed. Choose another checkpoint.",
                    trial_dir.string(), damage.what()));
  }
}

/// Marks a finished trial as unfinished, and voids its recovery points. Also records how far a
/// killed attempt came, which only the journal shows, and only until it is rolled back.
void update_record(const Path& trial_dir, std::int64_t iteration,
                   const std::vector<detail::SkippedBatches>& skips) {
  auto record = detail::read_run_record(trial_dir);
  if (!record || record->attempts.empty()) return;  // The next start rebuilds it.
  record->skips = skips;
  detail::AttemptRecord& last = record->attempts.back();
  last.points.clear();
  if (last.status == Status::running) detail::complete_dead_attempt(trial_dir, last);
  if (last.status == Status::finished) {
    last.status = Status::preempted;
    last.reason =
        fmt::format("finished, and was rewound to {}", detail::checkpoint_name(iteration));
  }
  detail::replace_file(trial_dir / detail::kRunFile, detail::encode_run_record(*record));
}

}  // namespace

int rewind(const std::string& path, const std::string& checkpoint,
           const std::optional<std::string>& skip) {
  const CheckpointChoice choice{checkpoint};
  const Path trial_dir = find_trial(path);
  refuse_if_running(trial_dir, "rewind");
  HeldTrial held{trial_dir};
  const Path& folder = held.folder();

  const Checkpoints checkpoints = detail::CheckpointStore{trial_dir}.list();
  const std::int64_t iteration = choice.among(checkpoints, trial_dir, "rewind");
  const std::string name = detail::checkpoint_name(iteration);
  const detail::Summary summary = require_intact(trial_dir, checkpoints, iteration);
  const auto record = detail::read_run_record(folder);
  if (skip && (!record || record->attempts.empty())) {
    throw Refusal(fmt::format(
        "cannot record the skip: {} is missing or damaged. Run the trial once, which rebuilds it.",
        (trial_dir / detail::kRunFile).string()));
  }
  auto skips = record.value_or(detail::RunRecord{}).skips;
  if (skip) change_skips(skips, *skip, summary, record.value().attempts.back().started);
  std::vector<std::string> skip_lines = describe_skips(skips, summary);
  if (skip && skip_lines.empty()) skip_lines.emplace_back("No skip lies ahead.");
  const auto last_line = detail::last_journal_line(folder);
  const bool has_later_reports = last_line && last_line->iteration > iteration;
  if (checkpoints.rbegin()->first == iteration && !has_later_reports) {
    // Recovery points can be ahead of the last report.
    if (record && (skip || !record->is_finished())) update_record(folder, iteration, skips);
    held.close();
    print_line(fmt::format("{} is at {} already.", trial_dir.string(), name));
    std::ranges::for_each(skip_lines, print_line);
    return 0;
  }

  // After a crash between any two steps, the trial resumes from a checkpoint that has all its
  // history in the journal: hence the newest first, and the journal last. Nothing is printed
  // meanwhile, since a closed pipe would end the process.
  held.check();
  update_record(folder, iteration, skips);
  std::vector<Path> aside;
  for (const auto& [later, later_folder] : checkpoints | std::views::reverse) {
    if (later == iteration) break;
    aside.push_back(held.set_aside(later_folder, "rewound"));
  }
  if (has_later_reports) {
    held.check();
    detail::make_directories(folder / "logs");
    detail::Journal{folder}.roll_back(iteration);
  }
  const auto line = detail::last_journal_line(folder);
  held.close();

  for (const Path& one : aside) print_line(fmt::format("Set aside {}.", one.string()));
  if (has_later_reports) {
    print_line(
        fmt::format("Moved the reports after {} to {}.", name, (trial_dir / "logs").string()));
  }
  if (const auto model = detail::find_best_model(trial_dir);
      model && model->summary().iteration > iteration) {
    print_line(fmt::format("{} holds the model of {} until the next run exports another.",
                           model->folder().string(),
                           detail::checkpoint_name(model->summary().iteration)));
  }
  std::ranges::for_each(skip_lines, print_line);
  print_line(fmt::format("Run it again to go on from {}{}.", name,
                         line && line->step && line->step != iteration
                             ? fmt::format(", at step {}", *line->step)
                             : ""));
  return 0;
}

}  // namespace baton::inspect
