#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <utility>

#include "cli/commands.hpp"
#include "core/terminal.hpp"
#include "core/text.hpp"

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

std::string suggestion(const std::string& word, const std::vector<std::string>& names) {
  const std::string near = detail::nearest_name(word, names);
  return near.empty() ? "" : fmt::format(" Did you mean {}?", detail::quote(near));
}

void require_known(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (std::ranges::count(names, word) != 0) return;
  throw Refusal(fmt::format("there is no command {}.{} See \"baton --help\".", detail::quote(word),
                            suggestion(word, names)));
}

/// An unknown option comes first, since it is often why another seems to be missing.
std::string explain(const CLI::App& app, const CLI::ParseError& error) {
  const CLI::App& command = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  for (const std::string& word : command.remaining()) {
    if (!word.starts_with("--") || word == "--") continue;
    const std::string name = word.substr(0, word.find('='));
    return fmt::format("there is no option {}.{}", detail::quote(name), suggestion(name, names));
  }
  return fmt::format("{}.", error.what());
}

int run_command_line(std::vector<std::string> words) {
  CommandLine line{
      CLI::App{"Launches training jobs that use Baton, and shows what became of them.", "baton"}};
  line.app.set_version_flag("--version", "baton " BATON_VERSION);
  line.app.require_subcommand(0, 1);
  add_run_command(line);
  add_submit_command(line);
  add_inspect_commands(line);
  add_upkeep_commands(line);
  add_export_command(line);
  add_average_command(line);
  add_import_command(line);
  add_sync_command(line);
  add_report_command(line);
  add_completion_command(line);
  line.app.footer(kExamples);

  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const std::string command = words.empty() ? "" : words[0];
  if (!words.empty() && !command.starts_with('-')) require_known(line.app, command);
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
    throw Refusal(fmt::format("{} See \"baton {}--help\".", explain(line.app, error),
                              has_command ? command + " " : ""));
  }
  if (!line.action) throw Refusal("no command was given. See \"baton --help\".");
  return line.action();
}

}  // namespace
}  // namespace baton::launch

int main(int argc, char** argv) {
  using namespace baton::launch;
  try {
    const int code = run_command_line({argv + 1, argv + argc});
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw baton::Error("cannot write to standard output.");
    }
    return code;
  } catch (const baton::Refusal& refusal) {
    baton::detail::say(baton::detail::Style::bad, refusal.what());
    return 2;
  } catch (const std::exception& error) {
    baton::detail::say(baton::detail::Style::bad, error.what());
    return 1;
  }
}
