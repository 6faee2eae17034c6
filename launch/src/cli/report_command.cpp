#include <memory>

#include "cli/commands.hpp"
#include "inspect/report/report.hpp"

namespace baton::launch {

void add_report_command(CommandLine& line) {
  const auto options = std::make_shared<ReportOptions>();
  CLI::App& command =
      line.add("report", "Write a web page on a trial or an experiment",
               "  baton report runs/fashion/main\n"
               "  baton report runs/fashion -o sweep.html\n"
               "  baton report runs/fashion/main --metric 'grad/*' --metric '*loss'",
               [options] { return write_report(*options); });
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
