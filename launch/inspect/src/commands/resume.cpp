#include <fmt/format.h>
#include <fmt/ranges.h>
#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <iostream>

#include "core/address.hpp"
#include "core/secrets.hpp"
#include "core/shell.hpp"
#include "core/text.hpp"
#include "inspect/commands.hpp"
#include "reading/target.hpp"
#include "table.hpp"
#include "trial/trial_view.hpp"

namespace baton::inspect {
namespace {

/// A program that another launcher started is started by `baton run`.
std::vector<std::string> words_to_run(const detail::AttemptRecord& attempt) {
  std::vector<std::string> words = attempt.provenance.command;
  if (words.front() != "baton" && attempt.world_size > 1)
    words.insert(words.begin(), {"baton", "run", "-n", std::to_string(attempt.world_size), "--"});
  return words;
}

std::string as_shell_line(const detail::Provenance& made, const std::vector<std::string>& words) {
  std::vector<std::string> line{"cd", detail::shell_word(made.folder), "&&"};
  for (const auto& [name, value] : made.variables)
    line.push_back(detail::shell_word(name) + "=" + detail::shell_word(value));
  for (const std::string& word : words) line.push_back(detail::shell_word(word));
  return fmt::to_string(fmt::join(line, " "));
}

/// The group that many systems make for each account, under its name.
bool is_private_group(gid_t id) {
  const group* const found = ::getgrgid(id);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  return found != nullptr && found->gr_name == detail::user_name() && *found->gr_mem == nullptr;
}

/// Empty if only this account can have written the record.
std::string why_in_doubt(const Path& trial_dir, const detail::Provenance& made) {
  if (made.user != detail::user_name())
    return fmt::format("The account {} ran it.", detail::quote(made.user));
  if (detail::is_address(trial_dir))
    return "Anyone who can write to the bucket may have recorded that.";
  for (const Path& path : {trial_dir, trial_dir / detail::kRunFile}) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0 || status.st_uid != ::geteuid() ||
        (status.st_mode & S_IWOTH) != 0 ||
        ((status.st_mode & S_IWGRP) != 0 && !is_private_group(status.st_gid)))
      return "Another account may have recorded that.";
  }
  return {};
}

void refuse_unless_same_run(const Path& trial_dir, const detail::Provenance& made,
                            const std::string& line) {
  std::error_code ignored;
  if (detail::full_path(trial_dir) != Path{made.trial_dir} &&
      !std::filesystem::equivalent(trial_dir, made.trial_dir, ignored)) {
    throw Refusal(
        fmt::format("that command runs {}, and this is a copy or has been moved. Run it yourself, "
                    "with this one's "
                    "--storage, --experiment and --trial.",
                    made.trial_dir));
  }
  if (line.find(detail::kRedacted) != std::string::npos)
    throw Refusal(
        fmt::format("that command had a secret, which was not recorded. Run it yourself, with that "
                    "in place of {}.",
                    detail::kRedacted));
}

void ask_first(const std::string& doubt) {
  fmt::print(stderr, "{} Run it under yours? [y/N] ", doubt);
  std::string answer;
  std::getline(std::cin, answer);
  if (answer = detail::lower_case(answer); answer != "y" && answer != "yes")
    throw Refusal("the command was not run. --yes agrees in advance.");
}

[[noreturn]] void become(const detail::Provenance& made, std::vector<std::string> words) {
  if (::chdir(made.folder.c_str()) != 0)
    throw Refusal(detail::IoError("enter the command's folder", made.folder, errno).what());
  // This shell's settings could turn it to another trial.
  for (const auto& [name, value] : detail::environment_with_prefix("BATON_")) {
    if (!detail::is_secret(name, value)) ::unsetenv(name.c_str());
  }
  for (const auto& [name, value] : made.variables) ::setenv(name.c_str(), value.c_str(), 1);
  if (words.front() == "baton") words.front() = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  ::execvp(arguments.front(), arguments.data());
  throw Refusal(detail::IoError("run", words.front(), errno).what());
}

}  // namespace

int resume(const ResumeOptions& options) {
  const Path trial_dir = find_trial(options.path);
  if (!options.is_dry_run) refuse_if_running(trial_dir, "resume");
  const detail::AttemptRecord last = detail::view_trial(trial_dir).record.attempts.back();
  const detail::Provenance& made = last.provenance;
  if (made.command.empty()) {
    throw Refusal(
        fmt::format("cannot resume {}: an earlier release ran it, and recorded no command. Run the "
                    "program again yourself.",
                    trial_dir.string()));
  }
  const std::vector<std::string> words = words_to_run(last);
  const std::string line = as_shell_line(made, words);
  print_line(line);
  static_cast<void>(std::fflush(stdout));
  if (options.is_dry_run) return 0;
  refuse_unless_same_run(trial_dir, made, line);
  if (const std::string doubt = why_in_doubt(trial_dir, made); !doubt.empty() && !options.is_agreed)
    ask_first(doubt);
  become(made, words);
}

}  // namespace baton::inspect
