#include <memory>

#include "cli/commands.hpp"
#include "inspect/export/export.hpp"

namespace baton::launch {

void add_export_command(CommandLine& line) {
  const auto options = std::make_shared<ExportOptions>();
  CLI::App& command =
      line.add("export", "Write a checkpoint's model as a safetensors file",
               "  baton export runs/fashion/main -o model.safetensors\n"
               "  baton export runs/fashion/main --best --prefix ema -o ema.safetensors\n"
               "  baton export runs/fashion/main/best_model -o model.safetensors",
               [options] { return export_tensors(*options); });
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
  command.add_flag("--best", options->best, "Take the trial's best checkpoint");
}

}  // namespace baton::launch
