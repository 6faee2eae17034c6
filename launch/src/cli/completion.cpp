// Shell completion, generated from the options themselves.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "cli/commands.hpp"

namespace baton::launch {
namespace {

struct Value {
  bool is_folder = false;
  bool is_file = false;
  std::vector<std::string> choices{};
};

struct Flag {
  std::vector<std::string> names{};  ///< With their dashes.
  std::string help{};
  std::optional<Value> value{};
};

struct Subcommand {
  std::string name{};
  std::string help{};
  std::vector<Flag> flags{};
  std::vector<Value> arguments{};
};

Value value_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  Value value{.is_folder = type == "FOLDER", .is_file = type == "FILE" || type == "PROGRAM"};
  if (type.find('|') != std::string::npos) value.choices = CLI::detail::split(type, '|');
  return value;
}

Subcommand describe(const CLI::App& app) {
  Subcommand command{app.get_name(), app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional()) {
      command.arguments.push_back(value_of(*option));
      continue;
    }
    Flag& flag = command.flags.emplace_back(Flag{.help = option->get_description()});
    for (const std::string& name : option->get_snames()) flag.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) flag.names.push_back("--" + name);
    if (option->get_items_expected_max() > 0) flag.value = value_of(*option);
  }
  return command;
}

std::string escaped(std::string_view text, std::string_view special) {
  std::string out;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) out += '\\';
    out += c;
  }
  return out;
}

std::string flag_names(const Subcommand& command) {
  std::vector<std::string> names;
  for (const Flag& flag : command.flags) std::ranges::copy(flag.names, std::back_inserter(names));
  return fmt::format("{}", fmt::join(names, " "));
}

// Readline completes file names itself when asked through compopt, and so quotes them rightly.
constexpr const char* kBash = R"sh(# shellcheck shell=bash
# Completion for baton, from "baton completion bash".
_baton() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} words='' i
  COMPREPLY=()
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${{COMP_WORDS[i]}} == -- ]] || continue
    compopt -o default
    if ((i + 1 == COMP_CWORD)) && [[ $word != */* ]]; then
      mapfile -t COMPREPLY < <(compgen -c -- "$word")
    fi
    return
  done
  # Bash cuts --name=value into three words.
  if [[ $word == = ]]; then word=''; fi
  if [[ $before == = ]]; then before=${{COMP_WORDS[COMP_CWORD - 2]}}; fi

  if ((COMP_CWORD == 1)); then
    words='{}'
  else
    case "${{COMP_WORDS[1]}} $before $word" in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -F _baton baton
)sh";

std::string bash_action(const Value& value) {
  if (value.is_folder) return "compopt -o dirnames";
  if (value.is_file) return "compopt -o default";
  return fmt::format("words='{}'", fmt::join(value.choices, " "));
}

std::string bash_script(const Subcommand& top, const std::vector<Subcommand>& commands) {
  std::string first_words = flag_names(top);
  std::string cases;
  const auto add_case = [&](const std::string& pattern, const std::string& action) {
    cases += fmt::format("      {}) {} ;;\n", pattern, action);
  };
  for (const Subcommand& command : commands) {
    first_words += " " + command.name;
    for (const Flag& flag : command.flags) {
      if (!flag.value) continue;
      for (const std::string& name : flag.names) {
        add_case(fmt::format("'{} {} '*", command.name, name), bash_action(*flag.value));
      }
    }
    const std::string flags = fmt::format("words='{}'", flag_names(command));
    add_case(fmt::format("'{} '*' -'*", command.name), flags);
    add_case(fmt::format("'{} '*", command.name),
             command.arguments.empty() ? flags : bash_action(command.arguments.front()));
  }
  return fmt::format(fmt::runtime(kBash), first_words, cases);
}

constexpr const char* kZsh = R"sh(#compdef baton
# Completion for baton, from "baton completion zsh".
_baton() {{
  if ((CURRENT == 2)); then
    local -a first=({})
    _describe command first
    return
  fi
  local dashes=${{words[(i)--]}}
  if ((dashes < CURRENT)); then
    shift $dashes words
    ((CURRENT -= dashes))
    _normal
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $funcstack[1] == _baton ]]; then _baton "$@"; else compdef _baton baton; fi
)sh";

std::string zsh_word(std::string_view text) {
  return fmt::format("\"{}\"", escaped(text, "\\\"$`"));
}

std::string zsh_action(const Value& value) {
  if (value.is_folder) return ":folder:_files -/";
  if (value.is_file) return ":file:_files";
  return value.choices.empty() ? ":value: "
                               : fmt::format(":value:({})", fmt::join(value.choices, " "));
}

std::string zsh_script(const Subcommand& top, const std::vector<Subcommand>& commands) {
  std::string first_words;
  for (const Flag& flag : top.flags) {
    first_words += "\n      " + zsh_word(flag.names.back() + ":" + flag.help);
  }
  std::string cases;
  for (const Subcommand& command : commands) {
    first_words += "\n      " + zsh_word(command.name + ":" + command.help);
    cases += fmt::format("    {}) _arguments", command.name);
    for (const Flag& flag : command.flags) {
      for (const std::string& name : flag.names) {
        cases += " \\\n      " +
                 zsh_word(fmt::format("*{}{}[{}]{}", name, flag.value && name[1] == '-' ? "=" : "",
                                      escaped(flag.help, "\\[]:"),
                                      flag.value ? zsh_action(*flag.value) : ""));
      }
    }
    for (const Value& value : command.arguments) cases += " " + zsh_word(zsh_action(value));
    cases += " ;;\n";
  }
  return fmt::format(fmt::runtime(kZsh), first_words, cases);
}

constexpr const char* kFish = R"sh(# Completion for baton, from "baton completion fish".
function __baton_is_in
    set -l words (commandline -opc)
    test "$words[2]" = "$argv[1]"; and not contains -- -- $words
end
complete -c baton -n 'not contains -- -- (commandline -opc)' -f
)sh";

std::string fish_action(const Value& value) {
  if (value.is_folder) return " -a '(__fish_complete_directories (commandline -ct) \"\")'";
  if (value.is_file) return " -F";
  return value.choices.empty() ? "" : fmt::format(" -a '{}'", fmt::join(value.choices, " "));
}

std::string fish_lines(const Subcommand& command) {
  const std::string start = fmt::format("complete -c baton -n '__baton_is_in {}'", command.name);
  std::string lines;
  for (const Flag& flag : command.flags) {
    lines += start;
    for (const std::string& name : flag.names) {
      lines += name[1] == '-' ? " -l " + name.substr(2) : " -s " + name.substr(1);
    }
    if (flag.value) lines += (flag.value->is_file ? " -r" : " -x") + fish_action(*flag.value);
    lines += fmt::format(" -d '{}'\n", escaped(flag.help, "\\'"));
  }
  if (!command.arguments.empty()) lines += start + fish_action(command.arguments.front()) + "\n";
  return lines;
}

std::string fish_script(const Subcommand& top, const std::vector<Subcommand>& commands) {
  std::string script = kFish + fish_lines({.flags = top.flags});
  for (const Subcommand& command : commands) {
    script += fmt::format("complete -c baton -n __baton_is_in -a {} -d '{}'\n", command.name,
                          escaped(command.help, "\\'"));
    script += fish_lines(command);
  }
  return script;
}

int print_script(const CLI::App& app, const std::string& shell) {
  std::vector<Subcommand> commands;
  for (const CLI::App* command : app.get_subcommands({})) commands.push_back(describe(*command));
  const auto script = shell == "bash" ? bash_script : shell == "zsh" ? zsh_script : fish_script;
  fmt::print("{}", script(describe(app), commands));
  return 0;
}

}  // namespace

void add_completion_command(CommandLine& line) {
  const auto shell = std::make_shared<std::string>();
  line.add("completion", "Print the script with which a shell completes these commands",
           "  source <(baton completion bash)\n"
           "  source <(baton completion zsh)\n"
           "  baton completion fish | source",
           [shell, &line] { return print_script(line.app, *shell); })
      .add_option("SHELL", *shell, "The shell")
      ->type_name("bash|zsh|fish")
      ->check(CLI::IsMember({"bash", "zsh", "fish"}).description(""))
      ->required();
}

}  // namespace baton::launch
