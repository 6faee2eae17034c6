#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>

#include "checkpoint/storage/store.hpp"
#include "core/files.hpp"
#include "core/quantities.hpp"
#include "inspect/commands.hpp"
#include "reading/checkpoint_list.hpp"
#include "reading/disk_use.hpp"
#include "reading/journal_search.hpp"
#include "table.hpp"
#include "trial/run_record.hpp"
#include "trial/trial_view.hpp"

namespace baton::inspect {
namespace {

/// Says which rules keep each of a trial's checkpoints.
class KeepReasons {
 public:
  KeepReasons(const CheckpointConfig& config, const std::vector<detail::Candidate>& all)
      : config_(config),
        kept_(detail::kept_by(detail::keep_rules(config), all)),
        last_(detail::keep_latest(config.keep_last.value_or(0))(all)) {
    for (const auto iteration : best_first(config, all)) {
      places_.emplace(iteration, std::ssize(places_) + 1);
    }
    for (const detail::Candidate& one : all) {
      latest_ = one.iteration;
      if (!one.has_diverged) last_finite_ = one.iteration;
    }
    if (config.archive_every) archived_ = detail::keep_archive(*config.archive_every)(all);
    if (config.earliest_good_tolerance && config.order) {
      good_ = detail::keep_earliest_good(*config.earliest_good_tolerance, *config.order)(all);
    }
  }

  [[nodiscard]] std::string of(const ListedCheckpoint& checkpoint) const {
    const std::int64_t iteration = checkpoint.iteration;
    const std::int64_t place = places_.contains(iteration) ? places_.at(iteration) : 0;
    const bool is_pinned = detail::is_pinned(checkpoint.folder);
    if (!kept_.contains(iteration))
      return is_pinned ? "pinned" : "not kept: the next pruning removes it";
    const std::int64_t best = detail::best_to_keep(config_);
    const bool keeps_all = best == detail::kKeepAll;
    std::vector<std::string> reasons(is_pinned ? 1 : 0, "pinned");
    if (place > 0 && place <= best &&
        !std::isnan(detail::score_in(checkpoint.metrics, config_.metric))) {
      if (place == 1) {
        reasons.emplace_back("best");
      } else if (!keeps_all) {
        reasons.push_back(fmt::format("number {} of the best {}", place, best));
      }
    }
    if (good_.contains(iteration)) {
      reasons.emplace_back(iteration == *good_.begin() ? "earliest good"
                                                       : "may become the earliest good");
    }
    if (checkpoint.has_diverged()) reasons.emplace_back("diverged");
    if (iteration == latest_) {
      reasons.emplace_back("latest");
    } else {
      if (last_.contains(iteration)) {
        reasons.push_back(
            fmt::format("one of the last {}", std::int64_t{config_.keep_last.value_or(0)}));
      }
      if (iteration == last_finite_) reasons.emplace_back("last finite");
      if (archived_.contains(iteration)) reasons.emplace_back("archive");
    }
    if (!reasons.empty()) return fmt::format("{}", fmt::join(reasons, ", "));
    if (keeps_all) return "all are kept";
    if (places_.empty()) return "none is known to be the best";
    return fmt::format("recent enough for the {} kept", best);
  }

 private:
  CheckpointConfig config_;
  detail::Iterations kept_;
  std::int64_t latest_ = 0;
  std::int64_t last_finite_ = 0;
  std::map<std::int64_t, std::int64_t> places_;  ///< Each one's rank, from 1.
  detail::Iterations last_;
  detail::Iterations archived_;
  detail::Iterations good_;
};

std::string why_set_aside(std::string_view name) {
  if (name.starts_with("damaged_")) return "set aside: it failed to verify";
  if (name.starts_with("rewound_")) return "set aside by baton rewind";
  if (name.starts_with("leftover_")) return "pruned, but for files that Baton did not write";
  return "";
}

}  // namespace

int show_checkpoints(const std::string& path) {
  const Path trial_dir = find_trial(path);
  const auto record = detail::read_run_record(trial_dir);
  const CheckpointConfig config = record ? record->ranking() : CheckpointConfig{};
  const CheckpointList list = list_checkpoints(trial_dir);

  std::vector<Row> rows;
  const StepFinder steps{trial_dir};
  const bool has_steps = steps.has_steps();
  const auto add = [&](const Path& folder, const detail::Summary& summary, Cell why) {
    Row row{{folder.filename().string()}};
    if (has_steps) row.push_back(number_cell(steps.text(summary.iteration, summary.attempt)));
    if (!config.metric.empty()) row.push_back(metric_cell(summary.metrics, config.metric));
    row.push_back(size_cell(folder));
    row.push_back(std::move(why));
    rows.push_back(std::move(row));
  };

  const KeepReasons reasons{config, list.candidates(config.metric)};
  for (const ListedCheckpoint& checkpoint : list.readable) {
    const bool is_latest = &checkpoint == &list.readable.back();
    add(checkpoint.folder, checkpoint,
        {record || is_latest ? reasons.of(checkpoint) : "unknown without run.json"});
  }
  for (const UnreadableCheckpoint& checkpoint : list.unreadable) {
    add(checkpoint.folder, {}, {"unreadable: " + checkpoint.error, detail::Style::bad});
  }
  if (const auto model = detail::find_best_model(trial_dir)) {
    detail::Summary summary = model->summary();
    add_scores(list.scores, summary);
    add(model->folder(), summary,
        {"the model of " + detail::checkpoint_name(model->summary().iteration)});
  }
  const Path folder = detail::CheckpointStore{trial_dir}.folder();
  for (const std::string& name : detail::list_if_present(folder)) {
    // Some S3 servers go on listing a folder that has been emptied.
    if (const std::string why = why_set_aside(name); !why.empty() && !was_removed(folder / name)) {
      const auto summary = summary_if_readable(folder / name);
      add(folder / name, summary.value_or(detail::Summary{}), {why, detail::Style::warning});
    }
  }

  if (rows.empty()) {
    print_line(fmt::format("{} has no checkpoint.", trial_dir.string()));
    return 0;
  }
  Row top{heading("checkpoint")};
  if (has_steps) top.push_back(number_heading("step"));
  if (!config.metric.empty()) top.push_back(number_heading(config.metric));
  top.push_back(number_heading("size"));
  top.push_back(heading("why it is kept"));
  rows.insert(rows.begin(), top);
  print_table(rows);
  return 0;
}

}  // namespace baton::inspect
