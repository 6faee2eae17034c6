#include "trial/lease.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <random>
#include <thread>

#include "core/files.hpp"
#include "core/process.hpp"

namespace baton::detail {
namespace {

/// Watches other owners' files, to tell when one has stopped changing.
class Rivals {
 public:
  /// Removes the files of dead owners, and returns one whose owner may be alive.
  std::optional<OwnerFile> find(const Path& trial_dir) {
    std::optional<OwnerFile> rival;
    const auto now = std::chrono::steady_clock::now();
    for (const OwnerFile& file : read_owner_files(trial_dir)) {
      const auto owner = Owner::decode(file.text);
      const Owner::Life life = owner ? owner->life() : Owner::Life::unknown;
      const auto first_seen = seen_.try_emplace({file.path, file.text}, now).first->second;
      if (life == Owner::Life::dead ||
          (life == Owner::Life::unknown && now - first_seen > kLeaseTimeout)) {
        file_system().remove(stop_request_path(file.path));
        file_system().remove(file.path);
      } else {
        rival = file;
      }
    }
    return rival;
  }

 private:
  std::map<std::pair<Path, std::string>, std::chrono::steady_clock::time_point> seen_;
};

}  // namespace

Lease::Lease(const Path& trial_dir, std::function<void()> on_stop_request)
    : file_(owner_file_path(trial_dir, random_token())),
      on_stop_request_(std::move(on_stop_request)) {
  const auto deadline = Clock::now() + std::chrono::seconds{9};
  Rivals rivals;
  std::random_device jitter;  // So that two jobs that start together do not yield for ever.
  while (true) {
    const auto rival = rivals.find(trial_dir);
    if (!rival && claim()) break;
    if (rival && Clock::now() > deadline) {
      const auto owner = Owner::decode(rival->text);
      throw Refusal(
          fmt::format("the trial {} is in use by {}. Stop that job, or give this one "
                      "another trial name.",
                      trial_dir.string(), owner ? owner->describe() : "a job that is starting"));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{10 + (jitter() % 40)});
  }
  renewed_ = Clock::now();
  heartbeat_ = start_ticker(kHeartbeatPeriod, [this] { renew(); });
}

Lease::~Lease() {
  heartbeat_ = {};
  try {
    file_system().remove(file_);
    file_system().remove(stop_request_path(file_));
  } catch (const IoError&) {
    return;  // The next job finds that this one is dead.
  }
}

bool Lease::claim() {
  try {
    const auto file = file_system().open(file_, OpenMode::create);
    write_at(*file, 0, bytes_of(self_.encode()));
    file->close();
    // Of two that claim at once, at least one sees the other here.
    const auto all = read_owner_files(file_.parent_path());
    if (all.size() == 1 && all[0].path == file_) return true;
  } catch (const IoError& error) {
    if (path_exists(file_)) file_system().remove(file_);
    if (error.code() == ENOSPC || error.code() == EDQUOT) throw;
    throw IoError("write in the trial's folder", file_.parent_path(), error.code());
  }
  file_system().remove(file_);
  return false;
}

void Lease::renew() {
  const auto now = Clock::now();
  try {
    // Opened anew each time: that fails once the file is gone, and NFS publishes at the close.
    const auto file = file_system().open(file_, OpenMode::update);
    self_.heartbeat = unix_time();
    write_at(*file, 0, bytes_of(self_.encode()));
    file->close();
    renewed_ = now;
    // Listed, since NFS remembers for a while that a name it was asked for was not there.
    const auto names = file_system().list(file_.parent_path());
    if (std::ranges::count(names, stop_request_path(file_).filename().string()) != 0 &&
        !is_asked_to_stop_.exchange(true)) {
      if (on_stop_request_) on_stop_request_();
    }
  } catch (const IoError&) {
    renewed_ = now - kLeaseTimeout;  // From now on `check_if_stale` checks the file.
  }
}

void Lease::check() {
  try {
    file_system().open(file_, OpenMode::read);
  } catch (const IoError& error) {
    if (error.code() != ENOENT && error.code() != ESTALE) throw;
    throw Error(
        fmt::format("this job no longer holds the trial {}: its folder was moved or removed, "
                    "or another job took it over while this one was silent",
                    file_.parent_path().string()));
  }
}

void Lease::check_if_stale() {
  if (Clock::now() - renewed_.load() > kLeaseTimeout / 2) check();
}

}  // namespace baton::detail
