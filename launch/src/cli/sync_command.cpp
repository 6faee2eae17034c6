#include <baton/error.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>

#include "cli/commands.hpp"
#include "inspect/commands.hpp"

namespace baton::launch {
namespace {

struct SyncLine {
  inspect::SyncOptions options{};
  /// The options that only some trackers take, with those trackers.
  std::vector<std::pair<const CLI::Option*, std::vector<std::string>>> owners{};

  void only_for(CLI::Option* option, const std::vector<std::string>& names) {
    option->description(fmt::format("{} ({})", option->get_description(), fmt::join(names, ", ")));
    owners.emplace_back(option, names);
  }

  int run() {
    for (const auto& [option, names] : owners) {
      if (option->count() == 0 || std::ranges::count(names, options.to) > 0) continue;
      throw Refusal(fmt::format("{} is for {}, not for {}", option->get_name(),
                                fmt::join(names, " or "), options.to));
    }
    options.mlflow.live = options.comet.live = options.wandb.live;
    options.mlflow.run_name = options.comet.run_name = options.wandb.run_name;
    options.comet.project = options.wandb.project;
    options.comet.python = options.wandb.python;
    return inspect::sync(options);
  }
};

void add_tracker_options(CLI::App& command, SyncLine& line) {
  auto& [path, to, follow, afresh, mlflow, wandb, comet] = line.options;
  const auto text = [&](const std::string& name, const std::string& type, auto& value,
                        const std::string& help) {
    return command
        .add_option_function<std::string>(
            name, [&value](const std::string& given) { value = given; }, help)
        ->type_name(type);
  };
  line.only_for(text("--run-name", "NAME", wandb.run_name, "The run's name there"),
                {"mlflow", "wandb", "comet"});
  line.only_for(text("--uri", "URL", mlflow.uri, "The server"), {"mlflow"});
  line.only_for(command.add_flag("--upload-best-checkpoint", mlflow.upload_best_checkpoint,
                                 "Upload it once the run has finished"),
                {"mlflow"});
  line.only_for(text("--project", "NAME", wandb.project, "The project"), {"wandb", "comet"});
  line.only_for(text("--python", "PROGRAM", wandb.python, "The Python that has the SDK"),
                {"wandb", "comet"});
  line.only_for(text("--entity", "NAME", wandb.entity, "The user or team"), {"wandb"});
  line.only_for(text("--step-metric", "METRIC", wandb.step_metric, "What curves are drawn against"),
                {"wandb"});
  line.only_for(command.add_flag("--offline", wandb.offline, "Write files, and send nothing"),
                {"wandb"});
  line.only_for(text("--workspace", "NAME", comet.workspace, "The workspace"), {"comet"});
  line.only_for(text("--offline-folder", "FOLDER", comet.offline_folder,
                     "Write archives there, and send nothing"),
                {"comet"});
}

}  // namespace

void add_sync_command(CommandLine& line) {
  const auto sync_line = std::make_shared<SyncLine>();
  inspect::SyncOptions& options = sync_line->options;
  CLI::App& command =
      line.add("sync", "Send a trial's reports to an experiment tracker",
               "  baton sync runs/fashion/main --to mlflow\n"
               "  baton sync runs/fashion/main --to wandb --project vision --follow\n\n"
               "It sends only what the tracker lacks.",
               [sync_line] { return sync_line->run(); });
  command.add_option("TRIAL", options.path, "The trial")->type_name("FOLDER")->required();
  command.add_option("--to", options.to, "The tracker")
      ->type_name("mlflow|wandb|comet|tensorboard")
      ->check(CLI::IsMember({"mlflow", "wandb", "comet", "tensorboard"}).description(""))
      ->required();
  command.add_flag("--follow", options.follow, "Go on, over restarts, until the run has finished");
  command.add_flag("--live", options.wandb.live, "Also send reports that no checkpoint covers yet");
  command.add_flag("--afresh", options.afresh, "Start a new run there, as after a rewind");
  add_tracker_options(command, *sync_line);
}

}  // namespace baton::launch
