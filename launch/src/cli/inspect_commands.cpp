#include <limits>
#include <memory>

#include "cli/commands.hpp"
#include "import.hpp"
#include "inspect/commands.hpp"

namespace baton::launch {
namespace {

void add_status(CommandLine& line) {
  const auto options = std::make_shared<inspect::StatusOptions>();
  CLI::App& command = line.add("status", "Show how a trial is doing, or an experiment's trials",
                               "  baton status runs/fashion/main\n"
                               "  baton status runs/fashion --sort eval/loss --order min\n"
                               "  baton status runs/fashion/main --json | jq -r .status",
                               [options] { return inspect::show_status(*options); });
  add_path(command, "PATH", options->path, "A trial or an experiment");
  command.add_flag("--json", options->json, "Print JSON");
  add_ranking_options(command, options->sort, options->order);
}

void add_stop(CommandLine& line) {
  const auto options = std::make_shared<inspect::StopOptions>();
  CLI::App& command = line.add("stop", "Ask a running trial to save and stop, from any host",
                               "  baton stop runs/fashion/main\n"
                               "  baton stop --wait --timeout 5m runs/fashion/main",
                               [options] { return inspect::stop(*options); });
  add_path(command, "TRIAL", options->path, "The trial");
  command.add_flag("--wait", options->wait, "Return only once it has stopped");
  command.add_option("--timeout", options->timeout, "Wait, but fail after this long")
      ->type_name("DURATION");
}

void add_rewind(CommandLine& line) {
  const auto path = std::make_shared<std::string>();
  const auto checkpoint = std::make_shared<std::string>();  // CLI11 would read 000010 as octal.
  const auto skip = std::make_shared<std::optional<std::string>>();
  CLI::App& command =
      line.add("rewind", "Make a stopped trial go on from an older checkpoint",
               "  baton rewind runs/fashion/main 940\n"
               "  baton rewind runs/fashion/main 940 --skip 200\n\n"
               "Newer checkpoints and reports are set aside. Nothing is deleted.",
               [path, checkpoint, skip] { return inspect::rewind(*path, *checkpoint, *skip); });
  add_path(command, "TRIAL", *path, "The trial");
  command.add_option("STEP", *checkpoint, "The checkpoint's step, its iteration or its name")
      ->type_name("N")
      ->required();
  command
      .add_option("--skip", *skip, "Leave out the next N batches, or those of the steps FIRST-LAST")
      ->type_name("[DATASET=]N");
}

struct PathCommand {
  std::string name;
  std::string summary;
  std::string path_name;
  std::string path_help;
  std::string examples;
  int (*run)(const std::string&);
};

void add_path_command(CommandLine& line, const PathCommand& spec) {
  const auto path = std::make_shared<std::string>();
  CLI::App& command = line.add(spec.name, spec.summary, spec.examples,
                               [path, run = spec.run] { return run(*path); });
  add_path(command, spec.path_name, *path, spec.path_help);
}

}  // namespace

void add_path(CLI::App& command, const std::string& name, std::string& path,
              const std::string& help) {
  command.add_option(name, path, help)->type_name("FOLDER")->required();
}

void add_ranking_options(CLI::App& command, std::string& sort, std::optional<Order>& order) {
  command
      .add_option("--sort", sort,
                  "The metric that ranks the trials (default: their checkpoints' own)")
      ->type_name("METRIC");
  command
      .add_option_function<std::string>(
          "--order",
          [&order](const std::string& name) { order = name == "min" ? Order::min : Order::max; },
          "Which end of it is best (default: the trials' own, or what the name implies)")
      ->type_name("max|min")
      ->check(CLI::IsMember({"max", "min"}).description(""));
}

void add_inspect_commands(CommandLine& line) {
  add_status(line);
  add_stop(line);
  add_path_command(line, {.name = "checkpoints",
                          .summary = "List a trial's checkpoints, and why each is kept",
                          .path_name = "TRIAL",
                          .path_help = "The trial",
                          .examples = "  baton checkpoints runs/fashion/main",
                          .run = inspect::show_checkpoints});
  add_path_command(line,
                   {.name = "inspect",
                    .summary = "Show what a checkpoint holds",
                    .path_name = "PATH",
                    .path_help = "A checkpoint, or a trial for its latest",
                    .examples = "  baton inspect runs/fashion/main/checkpoints/checkpoint_000940\n"
                                "  baton inspect runs/fashion/main",
                    .run = inspect::show_contents});
  add_path_command(line,
                   {.name = "verify",
                    .summary = "Check every byte of a checkpoint, or of a run's checkpoints",
                    .path_name = "PATH",
                    .path_help = "A checkpoint, a trial or an experiment",
                    .examples = "  baton verify runs/fashion/main/checkpoints/checkpoint_000940\n"
                                "  baton verify runs/fashion\n\n"
                                "The exit code is 1 if anything is damaged.",
                    .run = inspect::verify});
  add_rewind(line);
}

void add_export_command(CommandLine& line) {
  const auto options = std::make_shared<inspect::ExportOptions>();
  CLI::App& command =
      line.add("export", "Write a checkpoint's model as a safetensors file",
               "  baton export runs/fashion/main -o model.safetensors\n"
               "  baton export runs/fashion/main --best --prefix ema -o ema.safetensors\n"
               "  baton export runs/fashion/main/best_model -o model.safetensors",
               [options] { return inspect::export_tensors(*options); });
  command
      .add_option("PATH", options->path, "A checkpoint, a best_model, or a trial for its latest")
      ->type_name("FOLDER")
      ->required();
  command.add_option("-o,--output", options->output, "Where to write it")
      ->type_name("FILE")
      ->required();
  command
      .add_option("--prefix", options->prefix,
                  "Export the entries under this name, or all for '' (default: model)")
      ->type_name("NAME");
  command.add_option("--rank", options->rank, "Where ranks differ, take this one's values")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()).description(""))
      ->type_name("N");
  command.add_flag("--best", options->best, "Take the trial's best checkpoint");
  command.add_flag("--force", options->force, "Replace a file that Baton did not write");
}

void add_average_command(CommandLine& line) {
  const auto options = std::make_shared<inspect::AverageOptions>();
  CLI::App& command =
      line.add("average", "Make a checkpoint whose model is the mean of several",
               "  baton average runs/fashion/main/checkpoints/checkpoint_* --to mean\n"
               "  baton average runs/fashion/*/best_model --to soup\n\n"
               "Integers, booleans and text come from the one with the highest iteration.",
               [options] { return inspect::average(*options); });
  command.add_option("CHECKPOINT", options->paths, "Checkpoints or best_model folders")
      ->type_name("FOLDER")
      ->required();
  command.add_option("--to", options->target, "The new checkpoint, which must not exist")
      ->type_name("FOLDER")
      ->required();
  command
      .add_option("--prefix", options->prefix,
                  "Average the entries under this name, or all for '' (default: model)")
      ->type_name("NAME");
}

void add_import_command(CommandLine& line) {
  const auto options = std::make_shared<ImportOptions>();
  CLI::App& command = line.add("import", "Make a checkpoint of another tool's",
                               "  baton import model.safetensors --to pretrained\n"
                               "  baton import output/checkpoint-500 --to moved\n\n"
                               "It reads safetensors, torch.save, DCP, transformers and Lightning.",
                               [options]() -> int { hand_over_import(*options); });
  command.add_option("SOURCE", options->source, "The other tool's file or folder")
      ->type_name("FILE")
      ->required();
  command.add_option("--to", options->target, "The new checkpoint, which must not exist")
      ->type_name("FOLDER")
      ->required();
  command.add_option("--python", options->python, "The Python that has Baton's package and torch")
      ->type_name("PROGRAM");
}

void add_report_command(CommandLine& line) {
  const auto options = std::make_shared<inspect::ReportOptions>();
  CLI::App& command =
      line.add("report", "Write a web page on a trial or an experiment",
               "  baton report runs/fashion/main\n"
               "  baton report runs/fashion -o sweep.html\n"
               "  baton report runs/fashion/main --metric 'grad/*' --metric '*loss'",
               [options] { return inspect::write_report(*options); });
  command.add_option("PATH", options->path, "A trial or an experiment")
      ->type_name("FOLDER")
      ->required();
  command
      .add_option("-o,--output", options->output,
                  "Where to write it, or - for standard output (default: PATH/report.html)")
      ->type_name("FILE");
  command
      .add_option("--metric", options->metrics,
                  "Show only the metrics and images that match; may be repeated")
      ->type_name("GLOB")
      ->allow_extra_args(false);
  add_ranking_options(command, options->sort, options->order);
}

}  // namespace baton::launch
