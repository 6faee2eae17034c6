#include "trial/mirror.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ranges>

#include "checkpoint/storage/bucket.hpp"
#include "checkpoint/storage/store.hpp"
#include "core/bucket/files.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "core/temporary_folder.hpp"
#include "core/text.hpp"
#include "core/threads.hpp"
#include "journal_segments.hpp"
#include "trial/checkpoint_follower.hpp"
#include "trial/journal_bisect.hpp"
#include "trial/run_record.hpp"
#include "trial/scores.hpp"
#include "trial/trial_view.hpp"

namespace baton::detail {
namespace {

using namespace std::chrono_literals;

bool is_named(const Path& name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name.native()) != 0;
}

/// Whether a name from the trial's folder is the same locally and in the bucket. Baton's
/// checkpoints, its lease and what followers write are not, and the journal goes its own way. A
/// program's files may be anywhere else.
bool is_mirrored(const Path& name) {
  const std::string folder = name.parent_path();
  const std::string last = name.filename();
  if (folder == kBestModelFolder) return last != kStateFile;
  if (folder == kCheckpointsFolder) {
    const std::size_t at = last.find("checkpoint_");  // It may have been set aside.
    return at == std::string::npos || !iteration_named(last.substr(at, last.find('.', at) - at)) ||
           !is_named(last.substr(0, at), {"", "damaged_", "rewound_", "leftover_"});
  }
  return !folder.empty() ||
         (!is_named(last, {kJournalFile, bucket::kOwnFolder, kScoresFolder, kFollowersFolder}) &&
          !last.starts_with(".owner-") && !last.starts_with(".permit-") &&
          !last.starts_with(".lease"));
}

/// These grow with the run, and the journal can make them again.
bool is_tracker_output(const Path& name) {
  // The cursor of a tracker with a server is small, and spares that server a second copy.
  if (name.parent_path() == "trackers") return name.stem() == "tensorboard";
  return is_named(*name.begin(), {"tensorboard", "trackers", "wandb", "comet"});
}

/// A file that is being written to replace another, or a tracker's lock.
bool is_transient(const Path& name) {
  return (name.filename().native().starts_with('.') && name.extension() == ".new") ||
         (name.parent_path() == "trackers" && name.extension() == ".lock");
}

/// It is the same for each attempt on a host, since a program may store a path in it.
Path make_local_folder(const Path& address) {
  const Path root =
      std::filesystem::absolute(std::filesystem::temp_directory_path()) /
      fmt::format("baton-{}-{:016x}", ::geteuid(), checksum(bytes_of(address.native())));
  if (::mkdir(root.c_str(), 0700) != 0 && errno != EEXIST)
    throw IoError("create the folder", root, errno);
  if (!is_private_folder(root))
    throw Refusal(fmt::format("{} is not this user's alone. Set TMPDIR.", root.string()));
  const Path folder = root / address.filename();
  const auto is_alive = [&](const OwnerFile& file) {
    const auto owner = Owner::decode(file.text);
    return !owner || owner->life(folder) != Owner::Life::dead;
  };
  // A job that was frozen and has been replaced may wake, and write there.
  const bool is_taken =
      path_exists(folder) && std::ranges::any_of(read_owner_files(folder), is_alive);
  return is_taken ? unused_name(folder) : folder;
}

bool have_same_record(const Path& one, const Path& other) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 30;
  return path_exists(one / kRunFile) && path_exists(other / kRunFile) &&
         read_file(one / kRunFile, kLargest) == read_file(other / kRunFile, kLargest);
}

void add_mirrored_objects(const Path& address, const Path& folder,
                          std::vector<bucket::Object>& all) {
  const bool is_mixed = is_named(folder, {"", kCheckpointsFolder});
  auto [objects, folders] = is_mixed ? bucket::list(address / folder)
                                     : bucket::Listing{bucket::list_all(address / folder)};
  for (bucket::Object& object : objects) {
    object.name = folder / object.name;
    if (is_mirrored(object.name)) all.push_back(std::move(object));
  }
  for (const std::string& inner : folders) {
    if (is_mirrored(folder / inner)) add_mirrored_objects(address, folder / inner, all);
  }
}

}  // namespace

Mirror::Mirror(const Path& address, std::function<void()> on_stop_request)
    : address_(address),
      lease_(address, std::move(on_stop_request)),
      folder_(make_local_folder(address)) {
  download();
  next_report_ = Clock::now() + 30s;
  reporter_ = start_ticker(1s, [this] { publish_reports(); });
}

Mirror::~Mirror() = default;

void Mirror::download() {
  // The last job's folder has reports that it never published, which its recovery points need.
  const bool is_ahead = lease_.follows_death_here() && have_same_record(folder_, address_);
  if (!is_ahead) remove_tree(folder_);
  make_directories(folder_);

  std::vector<bucket::Object> objects;
  add_mirrored_objects(address_, "", objects);
  std::vector<Version> versions(objects.size());
  bucket::in_parallel(objects.size(), [&](std::size_t i) {
    const Path copy = folder_ / objects[i].name;
    if (!path_exists(copy))
      bucket::download(*file_system().open(address_ / objects[i].name, OpenMode::read), copy);
    const FileStatus status = file_system().status(copy);
    // What the last job's program wrote may have changed since it was published, at the same size.
    const bool may_differ = is_ahead && !objects[i].name.starts_with("media/");
    versions[i] = {objects[i].size, may_differ ? 0 : status.modified};
  });
  for (std::size_t i = 0; i < objects.size(); ++i) uploaded_[objects[i].name] = versions[i];

  const bool has_journal = path_exists(folder_ / kJournalFile);
  if (const auto journal = has_journal ? nullptr : open_journal(address_))
    bucket::download(*journal, folder_ / kJournalFile);
  const bool is_whole = !has_journal && !path_exists(address_ / bucket::kOwnFolder / kJournalFile);
  journal_ = std::make_unique<JournalUploader>(address_, folder_, is_whole, lease_.log().number());
}

Mirror::Versions Mirror::scan(Scope scope) const {
  Versions found;
  std::vector<Path> names;
  for (const std::string& top : file_system().list(folder_)) {
    if (scope == Scope::reports ? is_named(top, {"logs", "media"}) : is_mirrored(top))
      names.emplace_back(top);
  }
  while (!names.empty()) {
    const Path name = std::move(names.back());
    names.pop_back();
    const FileStatus status = file_system().status(folder_ / name);
    if (status.type == FileType::directory && !status.is_symlink) {
      for (const std::string& inner : list_if_present(folder_ / name))
        names.push_back(name / inner);
    } else if (status.type == FileType::regular && !is_transient(name) &&
               (scope == Scope::all || !is_tracker_output(name))) {
      if (!is_utf8(name.native()))
        throw Error(
            fmt::format("cannot upload {}: its name is not UTF-8", (folder_ / name).string()));
      found[name] = {status.size, status.modified};
    }
  }
  return found;
}

void Mirror::commit(bucket::Change change, Scope scope) try {
  // First, since an image is written before the line that names it.
  if (scope == Scope::all) {
    journal_->stage_whole(change);
  } else {
    journal_->stage_new_lines(change);
  }

  const Versions found = scan(scope);
  std::vector<std::pair<std::string, Version>> changed;
  std::ranges::set_difference(found, uploaded_, std::back_inserter(changed),
                              std::less<Versions::value_type>{});
  std::vector<bucket::Upload> files(changed.size());
  bucket::in_parallel(changed.size(), [&](std::size_t i) {
    const std::string& name = changed[i].first;
    if (path_exists(folder_ / name)) files[i] = bucket::stage_file(folder_ / name, address_ / name);
  });
  std::ranges::copy_if(files, std::back_inserter(change.uploads),
                       [](const bucket::Upload& upload) { return !upload.id.empty(); });
  // A resume takes events back by removing files. Any other that has gone may have been purged.
  for (const std::string& name : uploaded_ | std::views::keys) {
    if (scope == Scope::all && name.starts_with("tensorboard/") && !found.contains(name))
      change.removals.push_back({name});
  }

  if (change.uploads.empty() && change.last_uploads.empty() && change.removals.empty()) return;
  lease_.log().commit(std::move(change));
  for (const auto& [name, version] : changed) uploaded_[name] = version;
} catch (...) {
  journal_->revert();
  throw;
}

void Mirror::publish(bucket::Change change) {
  const std::scoped_lock lock{mutex_};
  check();
  commit(std::move(change), Scope::program);
}

void Mirror::publish_reports() {
  if (Clock::now() < next_report_.load()) return;
  next_report_ = Clock::now() + 30s;
  bucket::never_wait_on_this_thread();
  try {
    const std::scoped_lock lock{mutex_};
    check();
    commit({}, Scope::reports);
  } catch (const std::exception& error) {
    log(LogLevel::debug, "reports are not published yet: {}", error.what());
  }
}

void Mirror::close() {
  reporter_ = {};
  const std::scoped_lock lock{mutex_};
  check();
  commit({}, Scope::all);
  try {
    lease_.log().abort_uploads();  // A request whose reply was lost may have begun one.
    remove_tree(folder_);
    file_system().remove(folder_.parent_path());
  } catch (const Error& error) {
    log(LogLevel::debug, "{}", error.what());
  }
}

Path Mirror::set_aside(const Path& checkpoint, std::string_view label) {
  Path aside = unused_name(checkpoint.parent_path() /
                           fmt::format("{}_{}", label, checkpoint.filename().string()));
  publish(moving(address_, checkpoint, aside, bucket::list_all(checkpoint)));
  return aside;
}

void Mirror::abort_uploads() {
  const std::scoped_lock lock{mutex_};
  lease_.log().abort_uploads();
}

}  // namespace baton::detail
