#include "trial/lease.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include "checkpoint/storage/store.hpp"
#include "core/files.hpp"
#include "core/process.hpp"

namespace baton::detail {
namespace {

using namespace std::chrono_literals;

void remove_owner_files(const Path& owner_file) {
  file_system().remove(permit_path(owner_file));
  file_system().remove(owner_file);
}

/// Watches other owners' files, to tell when one has stopped changing.
class Rivals {
 public:
  Rivals(Path trial_dir, const FolderLock& lock) : trial_dir_(std::move(trial_dir)), lock_(lock) {}

  /// Takes the lock from owners that are dead or silent, and returns one that may be alive.
  std::optional<OwnerFile> find(bool asks_lock) {
    std::optional<OwnerFile> rival;
    const auto now = std::chrono::steady_clock::now();
    for (const OwnerFile& file : read(asks_lock)) {
      const auto owner = Owner::decode(file.text);
      const Owner::Life life = owner ? owner->life(trial_dir_) : Owner::Life::unknown;
      const auto first_seen = seen_.try_emplace({file.path, file.text}, now).first->second;
      if (life == Owner::Life::alive ||
          (life == Owner::Life::unknown && now - first_seen <= kLeaseTimeout)) {
        rival = file;
        continue;
      }
      lock_.revoke(token_of(file.path));
      if (life == Owner::Life::dead) {
        remove_owner_files(file.path);
      } else {
        silent_.insert(file.path);
      }
    }
    return rival;
  }

  /// For the lock's new holder. A silent owner may wake between its check and its commit. Its file
  /// stays until that can do no harm, in case this job dies first.
  void fence() const {
    if (silent_.empty()) return;
    CheckpointStore{trial_dir_}.void_unfinished_saves();
    for (const Path& file : silent_) remove_owner_files(file);
  }

 private:
  /// With `asks_lock`, a holder counts even if no file of its is listed.
  [[nodiscard]] std::vector<OwnerFile> read(bool asks_lock) const {
    std::vector<OwnerFile> files = read_owner_files(trial_dir_);
    if (!asks_lock) return files;
    for (const std::string& token : lock_.holders()) {
      const Path path = owner_file_path(trial_dir_, token);
      if (std::ranges::count(files, path, &OwnerFile::path) == 0)
        files.push_back(read_owner_file(path).value_or(OwnerFile{path}));
    }
    return files;
  }

  Path trial_dir_;
  const FolderLock& lock_;
  std::map<std::pair<Path, std::string>, std::chrono::steady_clock::time_point> seen_;
  std::set<Path> silent_;
};

}  // namespace

Lease::Lease(const Path& trial_dir, std::function<void()> on_stop_request)
    : folder_(trial_dir),
      file_(owner_file_path(trial_dir, random_token())),
      lock_(trial_dir, token_of(file_)),
      on_stop_request_(std::move(on_stop_request)) {
  try {
    acquire();
  } catch (const IoError&) {
    release();
    throw;
  }
  renewed_ = Clock::now();
  heartbeat_ = start_ticker(kHeartbeatPeriod, [this] { renew(); });
}

Lease::~Lease() {
  heartbeat_ = {};
  release();
}

void Lease::release() const {
  try {
    lock_.revoke(token_of(file_));
    remove_owner_files(file_);
  } catch (const IoError&) {
    return;  // The next job finds that this one is dead.
  }
}

void Lease::acquire() {
  const auto start = Clock::now();
  auto rival_since = start;
  Rivals rivals{folder_, lock_};
  std::random_device jitter;  // So that jobs that start together do not go in step.
  for (bool has_lost = false;;) {
    const auto rival = rivals.find(has_lost);
    if (!rival && claim()) break;
    if (!rival && std::exchange(has_lost, true)) rival_since = Clock::now();
    // A host that still caches the time before the holder came must wait to see it.
    if (Clock::now() - rival_since > 9s || Clock::now() - start > 80s) {
      const auto owner = rival ? Owner::decode(rival->text) : std::nullopt;
      throw Refusal(
          fmt::format("the trial {} is in use by {}. Stop that job, or give this one "
                      "another trial name.",
                      folder_.string(), owner ? owner->describe() : "a job that is starting"));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{10 + (jitter() % 40)});
  }
  rivals.fence();
}

bool Lease::claim() {
  try {
    // The permit comes first, since `baton stop` removes it as soon as it finds the owner.
    file_system().open(permit_path(file_), OpenMode::create)->close();
    const auto file = file_system().open(file_, OpenMode::create);
    write_at(*file, 0, bytes_of(self_.encode()));
    file->close();
    if (lock_.try_take()) return true;
  } catch (const IoError& error) {
    if (error.is_full_disk()) throw;
    throw IoError("write in the trial's folder", folder_, error.code());
  }
  remove_owner_files(file_);
  return false;
}

bool Lease::has_permit() const {
  try {
    // The server decides this, where a look at the name would be answered from a cache.
    file_system().open(permit_path(file_), OpenMode::create);
    return false;
  } catch (const IoError& error) {
    if (error.is_missing()) throw;
    return true;
  }
}

void Lease::renew() {
  const auto now = Clock::now();
  try {
    check_if_stale();  // A cache may let it write to a file that its successor has removed.
    // A copy of the trial by `cp -al` must not go on showing this heartbeat.
    if (file_system().status(file_).has_other_names) replace_file(file_, self_.encode());
    // Opened anew each time, since NFS publishes at the close.
    const auto file = file_system().open(file_, OpenMode::update);
    self_.heartbeat = unix_time();
    write_at(*file, 0, bytes_of(self_.encode()));
    file->close();
    if (!has_permit()) {
      check();  // A successor removes it too.
      if (!is_asked_to_stop_.exchange(true) && on_stop_request_) on_stop_request_();
    }
    renewed_ = now;
  } catch (const Error&) {
    renewed_ = now - kLeaseTimeout;  // From now on `check_if_stale` asks the server.
  }
}

void Lease::leave_marker(const Path& path) {
  heartbeat_ = {};
  file_system().rename(permit_path(file_), path);
}

void Lease::check() {
  if (read_owner_file(file_) && lock_.is_held()) return;
  throw Error(
      fmt::format("this job no longer holds the trial {}: its folder was moved or removed, "
                  "or another job took it over while this one was silent",
                  folder_.string()));
}

void Lease::check_if_stale() {
  if (Clock::now() - renewed_.load() > kLeaseTimeout / 2) check();
}

}  // namespace baton::detail
