#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/storage/store.hpp"
#include "core/files.hpp"
#include "core/quantities.hpp"
#include "inspect/commands.hpp"
#include "reading/checkpoint_list.hpp"
#include "reading/disk_use.hpp"
#include "table.hpp"
#include "trial/idle_trial.hpp"
#include "trial/trial_view.hpp"

namespace baton::inspect {
namespace {

struct Pruning {
  Path trial;
  CheckpointConfig rules;
  std::vector<Path> checkpoints{};
  std::vector<Path> set_aside{};
  std::int64_t bytes = 0;
  std::vector<std::string> remarks{};
};

/// What stays may share files with what goes.
std::int64_t bytes_freed(const Pruning& plan) {
  std::set<Path> going{plan.checkpoints.begin(), plan.checkpoints.end()};
  going.insert(plan.set_aside.begin(), plan.set_aside.end());
  const Path folder = detail::CheckpointStore{plan.trial}.folder();
  DiskUse use;
  for (const std::string& name : detail::list_if_present(folder)) {
    if (!going.contains(folder / name)) use.add(folder / name);
  }
  std::int64_t bytes = 0;
  for (const Path& one : going)
    bytes += detail::file_system().status(one).is_symlink ? 0 : use.add(one);
  return bytes;
}

/// Changes nothing. Throws Refusal if the trial must not be pruned.
Pruning plan_pruning(const Path& trial, const PruneOptions& options) {
  refuse_if_running(trial, "prune");
  Pruning plan{trial, detail::view_trial(trial).record.ranking()};
  const CheckpointConfig own = plan.rules;
  options.change_rules(plan.rules);
  // best_model may be the last copy of what is best by the trial's own ranking.
  if (plan.rules.metric != own.metric || plan.rules.order != own.order)
    plan.rules.export_best = false;
  detail::IdleTrial dry{trial, true};
  plan.checkpoints = dry.prune(plan.rules);
  const Path folder = detail::CheckpointStore{trial}.folder();
  for (const std::string& name : detail::list_if_present(folder)) {
    const bool is_asked = (options.rewound && name.starts_with("rewound_checkpoint_")) ||
                          (options.damaged && name.starts_with("damaged_checkpoint_"));
    if (!is_asked || was_removed(folder / name)) continue;
    if (detail::is_pinned(folder / name)) {
      plan.remarks.push_back(
          fmt::format("{} stays, since it is pinned.", (folder / name).string()));
    } else {
      plan.set_aside.push_back(folder / name);
    }
  }
  if (plan.checkpoints.empty() && plan.set_aside.empty()) return plan;
  dry.verify(plan.rules);
  plan.bytes = bytes_freed(plan);
  const std::set<Path> going{plan.checkpoints.begin(), plan.checkpoints.end()};
  const auto unscored = std::ranges::count_if(
      list_checkpoints(trial).candidates(plan.rules.metric), [&](const detail::Candidate& one) {
        return !one.has_metric && going.contains(folder / detail::checkpoint_name(one.iteration));
      });
  if (unscored > 0)
    plan.remarks.push_back(fmt::format("{} of these had no {}.", unscored, plan.rules.metric));
  return plan;
}

void explain_keeping_all(const Pruning& plan) {
  const std::vector<detail::Candidate> all =
      list_checkpoints(plan.trial).candidates(plan.rules.metric);
  if (detail::best_to_keep(plan.rules) == detail::kKeepAll) {
    print_line(
        fmt::format("{} keeps all its checkpoints. Give a rule, such as --set checkpoints.keep=1.",
                    plan.trial.string()));
  } else if (!all.empty() && std::ranges::none_of(all, &detail::Candidate::has_metric)) {
    print_line(fmt::format("{} keeps all its checkpoints, since none has the metric {}.",
                           plan.trial.string(), plan.rules.metric));
  }
}

}  // namespace

int prune(const PruneOptions& options) {
  const Target target = find_target(options.path);
  std::vector<Pruning> plans;
  for (const Path& trial : target.kind == Target::Kind::experiment
                               ? target.trials
                               : std::vector{find_trial(options.path)})
    plans.push_back(plan_pruning(trial, options));

  // Nothing is printed meanwhile, since a closed pipe would end the process.
  for (Pruning& plan : plans) {
    if (options.is_dry_run || (plan.checkpoints.empty() && plan.set_aside.empty())) continue;
    detail::IdleTrial trial{plan.trial, false};
    plan.checkpoints = trial.prune(plan.rules);
    for (const Path& folder : plan.set_aside) trial.remove(folder);
  }
  std::int64_t bytes = 0;
  for (const Pruning& plan : plans) {
    if (plan.checkpoints.empty() && plan.set_aside.empty()) explain_keeping_all(plan);
    for (const auto* folders : {&plan.checkpoints, &plan.set_aside}) {
      for (const Path& folder : *folders)
        print_line(
            fmt::format("{} {}", options.is_dry_run ? "Would remove" : "Removed", folder.string()));
    }
    std::ranges::for_each(plan.remarks, print_line);
    bytes += plan.bytes;
  }
  print_line(fmt::format("{} {}.", options.is_dry_run ? "That would free" : "Freed",
                         detail::format_size(bytes)));
  return 0;
}

}  // namespace baton::inspect
