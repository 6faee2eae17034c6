#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <span>

#include "checkpoint/state/state.hpp"
#include "checkpoint/storage/store.hpp"
#include "core/address.hpp"
#include "core/quantities.hpp"
#include "inspect/commands.hpp"
#include "reading/checkpoint_list.hpp"
#include "reading/journal_search.hpp"
#include "table.hpp"
#include "trial/scores.hpp"

namespace baton::inspect {
namespace {

using detail::Piece;

/// For a trial, its latest checkpoint.
Path find_checkpoint(const std::string& path) {
  if (Target target = find_target(path); target.kind == Target::Kind::checkpoint) {
    return std::move(target.folder);
  }
  const CheckpointList list = list_checkpoints(find_trial(path));
  for (const auto& checkpoint : list.unreadable)
    detail::say(detail::Style::warning, checkpoint.error);
  if (list.readable.empty()) throw Refusal(fmt::format("{} has no checkpoint to show.", path));
  return list.readable.back().folder;
}

/// Empty if it does not lie in the trial that saved it.
Path trial_of(const detail::StoredCheckpoint& checkpoint) {
  Path trial = detail::full_path(checkpoint.folder()).parent_path();
  if (trial.filename() == detail::kCheckpointsFolder) trial = trial.parent_path();
  const std::string& id = checkpoint.summary().trial_id;
  return !id.empty() && id == trial_id_of(trial) ? trial : Path{};
}

void print_summary(const detail::StoredCheckpoint& checkpoint) {
  detail::Summary summary = checkpoint.summary();
  const auto& files = checkpoint.index().files;
  std::int64_t bytes = 0;
  for (const detail::FileRecord& file : files) bytes += file.head_size + file.body_size;

  std::vector<Row> rows{
      {heading("checkpoint"), {checkpoint.folder().string()}},
      {heading("iteration"), {std::to_string(summary.iteration)}},
      {heading("written by"),
       {fmt::format("attempt {}, on {}", summary.attempt, count_text(summary.world_size, "rank"))}},
      {heading("size"),
       {fmt::format("{} in {}", detail::format_size(bytes),
                    count_text(std::ssize(files), "file"))}}};
  if (const Path trial = trial_of(checkpoint); !trial.empty()) {
    add_scores(detail::read_scores(trial), summary);
    if (const auto step = StepFinder{trial}.step(summary.iteration, summary.attempt))
      rows.insert(rows.begin() + 1, {heading("step"), {std::to_string(*step)}});
  }
  if (!summary.params.empty()) rows.push_back({heading("params"), {pairs_text(summary.params)}});
  if (!summary.metrics.empty()) rows.push_back({heading("metrics"), {pairs_text(summary.metrics)}});
  for (const auto& [name, position] : summary.positions) {
    rows.push_back({heading("data"), {fmt::format("{}: {}", name, pairs_text(position))}});
  }
  print_table(rows);
}

Row row_of(std::span<const Piece> pieces) {
  const Piece& first = pieces.front();
  std::int64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.bytes();
  // Each rank's own entry may have another shape, or even another type.
  const auto is_alike = [&](auto member) {
    return std::ranges::count(pieces, first.*member, member) == std::ssize(pieces);
  };
  return {{first.name},
          {is_alike(&Piece::type) ? std::string{to_string(first.type)} : "varies"},
          {is_alike(&Piece::shape) ? fmt::format("[{}]", fmt::join(first.shape, ", ")) : "varies"},
          number_cell(detail::format_size(bytes)),
          {std::string{to_string(first.sharing)}}};
}

void print_entries(const detail::StoredCheckpoint& checkpoint) {
  std::vector<Row> rows{{},
                        {heading("entry"), heading("type"), heading("shape"),
                         number_heading("size"), heading("sharing")}};
  for (std::span<const Piece> rest = checkpoint.index().pieces; !rest.empty();) {
    const auto pieces = checkpoint.pieces_of(rest.front().name);
    rows.push_back(row_of(pieces));
    rest = rest.subspan(pieces.size());
  }
  print_table(rows);
}

void print_files(const detail::StoredCheckpoint& checkpoint) {
  std::vector<Row> rows{{}, {heading("file"), number_heading("size")}};
  for (const detail::FileRecord& file : checkpoint.index().files | std::views::drop(1)) {
    rows.push_back({{file.name}, number_cell(detail::format_size(file.body_size))});
  }
  print_table(rows);
}

}  // namespace

int show_contents(const std::string& path) {
  std::optional<detail::StoredCheckpoint> checkpoint;
  while (!checkpoint) {
    const Path folder = find_checkpoint(path);
    try {
      static_cast<void>(checkpoint.emplace(folder).index());  // All that is shown is now in memory.
    } catch (const Error&) {
      if (!was_removed(folder)) throw;
      checkpoint.reset();
    }
  }
  print_summary(*checkpoint);
  if (checkpoint->summary().has_files) {
    print_files(*checkpoint);
  } else {
    print_entries(*checkpoint);
  }
  return 0;
}

}  // namespace baton::inspect
