#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "launch/src/cli/commands.hpp"
#include "launch/src/terminal.hpp"

namespace baton::launch {

CLI::App& CommandLine::add(const std::string& name, const std::string& summary,
                           const std::string& examples, Action run) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.footer("Examples:\n" + examples);
  command.callback([this, run = std::move(run)] { action = run; });
  return command;
}

namespace {

constexpr const char* kExamples = R"(Examples:
  baton run -n 4 -- ./train --epochs 10
  baton submit --scheduler slurm --nodes 2 -n 8 --time 4h -- ./train --epochs 10
  baton status runs/train/main

"baton COMMAND --help" has each command's options and examples.)";

int run_command_line(std::vector<std::string> words) {
  CommandLine line{
      CLI::App{"Launches training jobs that use Baton, and shows what became of them.", "baton"}};
  line.app.set_version_flag("--version", "baton " BATON_VERSION);
  line.app.require_subcommand(0, 1);
  add_run_command(line);
  line.app.footer(kExamples);

  const std::string command = words.empty() ? "" : words[0];
  if (const auto dashes = std::ranges::find(words, "--");
      dashes != words.end() && (command == "run" || command == "submit")) {
    line.program.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  }
  std::ranges::reverse(words);  // As CLI11 wants them.
  try {
    line.app.parse(words);
  } catch (const CLI::Success& request) {
    return line.app.exit(request);
  } catch (const CLI::ParseError& error) {
    const bool has_command = !line.app.get_subcommands().empty();
    throw Refusal(
        fmt::format("{}. See \"baton {}--help\".", error.what(), has_command ? command + " " : ""));
  }
  if (!line.action) throw Refusal("no command was given. See \"baton --help\".");
  return line.action();
}

}  // namespace
}  // namespace baton::launch

int main(int argc, char** argv) {
  using namespace baton::launch;
  try {
    return run_command_line({argv + 1, argv + argc});
  } catch (const baton::Refusal& refusal) {
    say(Style::bad, refusal.what());
    return 2;
  } catch (const std::exception& error) {
    say(Style::bad, error.what());
    return 1;
  }
}
