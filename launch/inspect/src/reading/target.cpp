#include "reading/target.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <exception>

#include "checkpoint/format/description.hpp"
#include "checkpoint/storage/store.hpp"
#include "core/address.hpp"
#include "core/files.hpp"
#include "trial/journal_reader.hpp"
#include "trial/owner.hpp"
#include "trial/run_record.hpp"

namespace baton::inspect {
namespace {

using detail::file_system;
using detail::FileType;
using detail::path_exists;

bool is_folder(const Path& path) { return file_system().status(path).type == FileType::directory; }

bool is_trial(const Path& folder) {
  if (path_exists(folder / detail::kRunFile) || path_exists(folder / detail::kJournalFile)) {
    return true;
  }
  const detail::CheckpointStore store{folder};
  return (is_folder(store.folder()) && !store.list().empty()) ||
         !detail::read_owner_files(folder).empty();
}

bool is_checkpoint(const Path& folder) {
  return path_exists(folder / detail::kStateFile) ||
         detail::iteration_named(folder.filename().string());
}

/// A link that leads nowhere may be a trial on a disk that is not mounted.
bool may_be_folder(const Path& path) {
  try {
    const detail::FileStatus status = file_system().status(path);
    return status.type == FileType::directory ||
           (status.is_symlink && status.type == FileType::missing);
  } catch (const detail::IoError&) {
    return true;
  }
}

std::vector<Path> folders_in(const Path& parent) {
  std::vector<Path> folders;
  for (const std::string& name : file_system().list(parent)) {
    if (may_be_folder(parent / name)) folders.push_back(parent / name);
  }
  std::ranges::sort(
      folders, [](const Path& a, const Path& b) { return ::strverscmp(a.c_str(), b.c_str()) < 0; });
  return folders;
}

/// A folder that cannot be read counts if others are trials, so that it is shown as unreadable. If
/// none is, this throws the IoError.
std::vector<Path> trials_in(const Path& experiment) {
  std::vector<Path> trials;
  bool has_any = false;
  std::exception_ptr failure;
  for (const Path& folder : folders_in(experiment)) {
    try {
      const bool is_there = is_folder(folder);
      if (is_there && !is_trial(folder)) continue;
      has_any = has_any || is_there;
    } catch (const detail::IoError& error) {
      // A storage folder often has a lost+found, which is no reason to withhold the advice.
      if (error.code() != EACCES && error.code() != ENOENT) failure = std::current_exception();
    }
    trials.push_back(folder);
  }
  if (!has_any && failure) std::rethrow_exception(failure);
  return has_any ? trials : std::vector<Path>{};
}

/// Advice for a folder that is not a run. Most often it is the storage folder above one.
std::string advice_for(const Path& folder) {
  constexpr std::size_t kMostTried = 20;
  std::vector<Path> inner = folders_in(folder);
  inner.resize(std::min(inner.size(), kMostTried));
  for (const Path& experiment : inner) {
    try {
      if (!trials_in(experiment).empty()) {
        return fmt::format("Name an experiment in it, such as {}.", experiment.string());
      }
    } catch (const detail::IoError&) {
      continue;
    }
  }
  return "A trial's folder is <storage>/<experiment>/<trial>.";
}

Path with_named_last_part(Path folder) {
  if (detail::is_address(folder)) return folder;
  if (!folder.has_filename()) folder = folder.parent_path();
  const Path name = folder.filename();
  if (name != "." && name != ".." && !folder.empty()) return folder;
  return std::filesystem::canonical(folder.empty() ? "." : folder);
}

}  // namespace

Target find_target(const std::string& path) {
  const Path given = detail::is_address(path) ? detail::full_path(path) : Path{path};
  file_system().refresh(given);
  const FileType type = file_system().status(given).type;
  if (type == FileType::regular && given.filename() == detail::kStateFile) {
    return {Target::Kind::checkpoint, with_named_last_part(given.parent_path())};
  }
  if (type != FileType::directory) {
    throw Refusal(
        fmt::format("{} is no run: {}.", path.empty() ? "an empty path" : path,
                    type == FileType::missing ? "there is no such folder" : "it is not a folder"));
  }
  const Path folder = with_named_last_part(given);
  if (is_trial(folder)) return {Target::Kind::trial, folder};
  if (is_checkpoint(folder)) return {Target::Kind::checkpoint, folder};
  if (const Path parent = with_named_last_part(folder.parent_path());
      folder.filename() == "checkpoints" && is_trial(parent)) {
    return {Target::Kind::trial, parent};
  }
  if (auto trials = trials_in(folder); !trials.empty()) {
    return {Target::Kind::experiment, folder, std::move(trials)};
  }
  throw Refusal(fmt::format("{} is no run: neither it nor a folder in it has a {}. {}", path,
                            detail::kRunFile, advice_for(folder)));
}

Path find_trial(const std::string& path) {
  const Target target = find_target(path);
  if (target.kind == Target::Kind::experiment) {
    throw Refusal(fmt::format("{} is an experiment. Name one of its trials, such as {}.", path,
                              target.trials.front().string()));
  }
  if (target.kind == Target::Kind::checkpoint) {
    throw Refusal(fmt::format("{} is a checkpoint. Name its trial, two folders up.", path));
  }
  return target.folder;
}

void refuse_if_running(const Path& trial_dir, std::string_view verb) {
  const auto file = detail::find_live_owner(trial_dir, true);
  if (!file) return;
  const auto owner = detail::Owner::decode(file->text);
  throw Refusal(fmt::format("cannot {} {}: it is in use by {}. Run \"baton stop --wait\" first.",
                            verb, trial_dir.string(), owner ? owner->describe() : "a job"));
}

}  // namespace baton::inspect
