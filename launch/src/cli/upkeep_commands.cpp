#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "cli/commands.hpp"
#include "coordinator/settings/keys.hpp"
#include "core/text.hpp"
#include "inspect/commands.hpp"

namespace baton::launch {
namespace {

void change_keep_rules(CheckpointConfig& rules, const std::vector<std::string>& words) {
  const std::vector<std::string> keys{
      "checkpoints.keep",          "checkpoints.keep_last",
      "checkpoints.archive_every", "checkpoints.earliest_good_tolerance",
      "checkpoints.metric",        "checkpoints.order"};
  detail::Settings settings{.config = {.checkpoints = rules}};
  CheckpointConfig& changed = settings.config.checkpoints;
  changed.order.reset();
  for (const std::string& word : words) {
    const std::string key = word.substr(0, word.find('='));
    if (key == word || std::ranges::count(keys, key) == 0) {
      throw Refusal(fmt::format("--set takes KEY=VALUE for a keep rule, not {}. They are {}.",
                                detail::quote(word), detail::quote_list(keys)));
    }
    detail::apply_setting(settings, key, word.substr(key.size() + 1), "on the command line");
  }
  // The trial's order says nothing about another metric.
  if (!changed.order && changed.metric == rules.metric) changed.order = rules.order;
  detail::check_keep_rules(changed);
  rules = changed;
}

void add_prune(CommandLine& line) {
  const auto options = std::make_shared<inspect::PruneOptions>();
  const auto settings = std::make_shared<std::vector<std::string>>();
  options->change_rules = [settings](CheckpointConfig& rules) {
    change_keep_rules(rules, *settings);
  };
  CLI::App& command =
      line.add("prune", "Delete the checkpoints of stopped trials that no rule keeps",
               "  baton prune runs/fashion --set checkpoints.keep=1 --dry-run\n"
               "  baton prune runs/fashion/main --rewound --damaged\n\n"
               "The latest checkpoint and those that are pinned always stay.",
               [options] { return inspect::prune(*options); });
  add_path(command, "PATH", options->path, "A trial or an experiment");
  command.add_option("--set", *settings, "A keep rule in place of the trial's own")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  command.add_flag("--dry-run", options->is_dry_run, "Only say what would be deleted");
  command.add_flag("--rewound", options->rewound, "Also delete what rewinds have set aside");
  command.add_flag("--damaged", options->damaged, "Also delete what was set aside as damaged");
}

void add_pin(CommandLine& line) {
  const auto path = std::make_shared<std::string>();
  const auto step = std::make_shared<std::string>();
  const auto is_undone = std::make_shared<bool>();
  CLI::App& command = line.add("pin", "Keep a checkpoint, whatever the keep rules say",
                               "  baton pin runs/fashion/main 940",
                               [=] { return inspect::pin(*path, *step, *is_undone); });
  add_path(command, "PATH", *path, "A trial, which may be running, or one of its checkpoints");
  command.add_option("STEP", *step, "For a trial: the checkpoint's step, iteration or name");
  command.add_flag("--remove", *is_undone, "Take the pin off again");
}

void add_resume(CommandLine& line) {
  const auto options = std::make_shared<inspect::ResumeOptions>();
  CLI::App& command =
      line.add("resume", "Show the command that last ran a trial, and run it again",
               "  baton resume runs/fashion/main", [options] { return inspect::resume(*options); });
  add_path(command, "TRIAL", options->path, "The trial");
  command.add_flag("--dry-run", options->is_dry_run, "Only show it");
  command.add_flag("--yes", options->is_agreed, "Do not ask, even if another account recorded it");
}

}  // namespace

void add_upkeep_commands(CommandLine& line) {
  add_resume(line);
  add_prune(line);
  add_pin(line);
}

}  // namespace baton::launch
