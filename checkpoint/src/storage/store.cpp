#include "checkpoint/storage/store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <exception>
#include <ranges>
#include <set>

#include "checkpoint/format/description.hpp"
#include "checkpoint/storage/bucket.hpp"
#include "checkpoint/storage/folder.hpp"
#include "core/address.hpp"
#include "core/files.hpp"
#include "core/log.hpp"

namespace baton::detail {
namespace {

constexpr std::string_view kPrefix = "checkpoint_";
constexpr std::string_view kPruning = ".pruning_";

std::vector<std::string> names_in(const Path& checkpoints) {
  return is_address(checkpoints) ? list_settled(checkpoints) : list_if_present(checkpoints);
}

/// NFS and FUSE keep a removed file under such a name while a reader has it open.
bool is_kept_open(const std::string& name) {
  return name.starts_with(".nfs") || name.starts_with(".fuse_hidden");
}

/// Removes what the index lists, and state.h5 last, so that it can be taken up again after a crash.
/// That is also needed if it returns false, because a reader keeps one of its folders from going.
bool remove_listed_files(const Path& checkpoint) {
  Index index;
  try {
    index = Head{FolderSource{checkpoint}}.index_of_files();
  } catch (const Refusal&) {
    return true;  // Without an index nothing is known to be Baton's.
  }
  // What the user has put in the place of a file or a folder stays, and so does all behind a link.
  std::set<Path> own_folders{Path{}};
  const auto is_own = [&](const Path& inner, FileType type) {
    if (!own_folders.contains(inner.parent_path())) return false;
    const FileStatus status = file_system().status(checkpoint / inner);
    return status.type == type && !status.is_symlink;
  };
  for (const std::string& inner : index.folders) {
    if (is_own(inner, FileType::directory)) own_folders.insert(inner);
  }
  for (const FileRecord& file : index.files | std::views::drop(1)) {
    if (is_own(file.name, FileType::regular)) file_system().remove(checkpoint / file.name);
  }
  const bool has_added = is_own(kAddedMetricsFile, FileType::regular);
  if (has_added) file_system().remove(checkpoint / kAddedMetricsFile);
  for (const Path& inner : own_folders | std::views::reverse) {
    if (inner.empty()) continue;
    const std::vector<std::string> rest = file_system().list(checkpoint / inner);
    if (std::ranges::any_of(rest, is_kept_open)) return false;
    if (rest.empty()) {
      file_system().remove(checkpoint / inner);
    } else {
      file_system().sync_directory(checkpoint / inner);
    }
  }
  if (has_added || index.files.size() > 1 || !index.folders.empty())
    file_system().sync_directory(checkpoint);
  file_system().remove(checkpoint / kStateFile);
  return true;
}

}  // namespace

bool is_pinned(const Path& checkpoint) {
  file_system().refresh(checkpoint / kPinFile);
  return path_exists(checkpoint / kPinFile);
}

std::string checkpoint_name(std::int64_t iteration) {
  return fmt::format("{}{:06}", kPrefix, iteration);
}

std::optional<std::int64_t> iteration_named(std::string_view name) {
  if (!name.starts_with(kPrefix)) return std::nullopt;
  std::int64_t iteration = -1;
  std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), iteration);
  if (iteration < 0 || name != checkpoint_name(iteration)) return std::nullopt;
  return iteration;
}

std::set<std::int64_t> CheckpointStore::iterations() const {
  std::set<std::int64_t> found;
  for (const std::string& name : names_in(folder_)) {
    if (const auto iteration = iteration_named(name)) found.insert(found.end(), *iteration);
  }
  return found;
}

std::map<std::int64_t, Path> CheckpointStore::list() const {
  std::map<std::int64_t, Path> checkpoints;
  for (const std::int64_t iteration : iterations()) {
    checkpoints[iteration] = folder_ / checkpoint_name(iteration);
  }
  return checkpoints;
}

std::vector<std::string> CheckpointStore::list_damaged() const {
  std::vector<std::string> names = names_in(folder_);
  std::erase_if(names, [](const std::string& name) { return !name.starts_with("damaged_"); });
  return names;
}

bool CheckpointStore::rest_on_one_file(const std::set<std::int64_t>& iterations) const {
  if (iterations.size() < 2 || is_address(folder_)) return false;
  const Path latest = folder_ / checkpoint_name(*iterations.rbegin());
  return std::ranges::any_of(list_if_present(latest), [&](const std::string& name) {
    if (!name.ends_with(kSharedEnding)) return false;
    const auto identity = file_system().status(latest / name).identity;
    const std::string first_name = name.substr(0, name.size() - kSharedEnding.size()) + ".h5";
    return std::ranges::all_of(
        iterations | std::views::reverse | std::views::drop(1), [&](std::int64_t iteration) {
          const Path other = folder_ / checkpoint_name(iteration);
          return file_system().status(other / name).identity == identity ||
                 file_system().status(other / first_name).identity == identity;
        });
  });
}

void CheckpointStore::prune(const Path& checkpoint) const {
  if (file_system().status(checkpoint).is_symlink) {
    file_system().remove(checkpoint);  // The user has moved it elsewhere, where it stays.
    return;
  }
  // The name goes first, and durably: a crash must not leave it on a folder that is half gone.
  finish_pruning(set_aside(checkpoint, kPruning.substr(0, kPruning.size() - 1)));
}

Path CheckpointStore::set_aside(const Path& checkpoint, std::string_view label) const {
  Path aside = unused_name(folder_ / fmt::format("{}_{}", label, checkpoint.filename().string()));
  file_system().rename(checkpoint, aside);
  file_system().sync_directory(folder_);
  return aside;
}

void CheckpointStore::finish_pruning(const Path& folder) const {
  const std::string name = folder.filename().string().substr(kPruning.size());
  // `baton pin` takes no lease, so it may have come just before the rename.
  if (is_pinned(folder)) {
    file_system().rename(folder, unused_name(folder_ / name));
    return;
  }
  if (!remove_listed_files(folder)) return;
  const std::vector<std::string> rest = list_if_present(folder);
  if (rest.empty()) {
    file_system().remove(folder);
    return;
  }
  if (std::ranges::any_of(rest, is_kept_open)) return;

  const Path kept = unused_name(folder_ / ("leftover_" + name));
  file_system().rename(folder, kept);
  log(LogLevel::warning, "pruned {}, but files in it that Baton did not write stay in {}", name,
      kept.string());
}

void CheckpointStore::void_unfinished_saves() const {
  for (const std::string& name : list_if_present(folder_)) {
    if (!name.starts_with(kStagingPrefix)) continue;
    try {
      file_system().rename(folder_ / name, unused_name(folder_ / (name + "_void")));
    } catch (const IoError& error) {
      if (!error.is_missing()) throw;  // Else it has just been committed.
    }
  }
}

void CheckpointStore::clear_leftovers() const {
  std::exception_ptr failure;
  for (const std::string& name : list_if_present(folder_)) {
    try {
      if (name.starts_with(kStagingPrefix)) remove_tree(folder_ / name);
      if (!name.starts_with(kPruning)) continue;
      file_system().sync_directory(folder_);  // Its new name may not be durable yet.
      finish_pruning(folder_ / name);
    } catch (const IoError& error) {
      // A dead job's rank may still have a file open there. The others can go all the same.
      if (error.code() != EBUSY && error.code() != ENOTEMPTY) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace baton::detail
