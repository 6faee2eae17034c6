#include "gather_provenance.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "coordinator/supervisor_protocol.hpp"
#include "core/address.hpp"
#include "core/scheduler.hpp"
#include "core/secrets.hpp"
#include "core/subprocess.hpp"
#include "data/shards.hpp"
#include "session/mpi_facts.hpp"

namespace baton::detail {
namespace {

bool is_in_repository(Path folder) {
  std::error_code ignored;
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (std::filesystem::exists(folder / ".git", ignored)) return true;
  }
  return false;
}

void ask_git(const Path& folder, Provenance& into) {
  using namespace std::chrono_literals;
  const auto git = [&](std::vector<std::string> words) {
    words.insert(words.begin(), {"git", "--no-optional-locks", "-C", folder.string()});
    return output_of(words, 3s);
  };
  const auto commit = git({"rev-parse", "--verify", "HEAD"});
  if (!commit) return;
  into.git_commit = commit->substr(0, commit->find('\n'));
  if (const auto changes = git({"status", "--porcelain", "--untracked-files=no"}))
    into.git_dirty = !changes->empty();
}

bool has_secret(const Metrics& params) {
  const Metrics shown = redact(params);
  return std::ranges::any_of(params, [&](const Metrics::Entry& one) {
    return std::holds_alternative<std::string>(one.value) && shown.at(one.key) != one.value;
  });
}

std::vector<std::string> shown_paths(const Dataset& dataset) {
  constexpr std::size_t kMostPaths = 16;
  const std::vector<Path> all = paths_of(dataset);
  std::vector<std::string> shown;
  for (const Path& path : all) {
    if (shown.size() == kMostPaths) {
      shown.push_back(fmt::format("and {} more", all.size() - kMostPaths));
      break;
    }
    shown.push_back(redact_known(full_path(path).string()));
  }
  return shown;
}

}  // namespace

Provenance gather_provenance(const Settings& settings, const Metrics& params, int attempt) {
  const std::vector<std::string> words = process_words();
  const Json given = Json::parse(environment(kCommandVariable).value_or(""), nullptr, false);
  Provenance own = given.is_object() ? Provenance::decode(given) : Provenance::of_command(words);
  for (std::string& word : own.command) word = redact_known(word);
  if (scheduler_array_index() == settings.config.trial)
    own.variables.try_emplace("BATON_TRIAL", settings.config.trial);
  own.trial_dir = settings.trial_dir();
  own.versions = script_facts().versions;
  own.versions["baton"] = BATON_VERSION;
  own.versions["mpi"] = mpi_library_version();
  for (const auto& [name, dataset] : settings.config.datasets) {
    if (auto paths = shown_paths(dataset); !paths.empty()) own.datasets[name] = std::move(paths);
  }
  // The path goes to `baton run` in one short line.
  const bool is_sendable =
      own.trial_dir.size() < 900 && own.trial_dir.find('\n') == std::string::npos;
  // A program may print its params, and `baton run` could not hide a secret that it does not know.
  if (environment(kSupervisorVariable) && is_sendable && !has_secret(params))
    own.output = fmt::format("logs/attempt-{}-output.txt", attempt);

  std::error_code ignored;
  const Path program = script_facts().file.empty()
                           ? std::filesystem::read_symlink("/proc/self/exe", ignored)
                           : script_facts().file;
  for (const Path& folder : {program.parent_path(), Path{own.folder}}) {
    if (own.git_commit.empty() && is_in_repository(folder)) ask_git(folder, own);
  }
  return own;
}

}  // namespace baton::detail
