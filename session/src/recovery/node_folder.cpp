#include "session/recovery/node_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <fstream>
#include <iterator>
#include <thread>
#include <utility>

#include "core/address.hpp"
#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "core/quantities.hpp"
#include "core/temporary_folder.hpp"

namespace baton::detail {
namespace {

using namespace std::chrono_literals;

/// Each rank locks one byte of such a file, and a process that dies loses its lock at once.
constexpr std::string_view kPresencePrefix = "ranks-";
/// The trial's id, and then the path of its record.
constexpr const char* kOriginFile = "trial";
/// The number of the device that the trial's record is on.
constexpr const char* kDeviceFile = "device";

std::atomic<int> open_presence = -1;

std::string point_folder_prefix() { return fmt::format("baton-points-{}-", ::geteuid()); }

/// A length of 0 stands for all the rest.
struct flock bytes_to_lock(int first, int length) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = length, .l_pid = 0};
}

bool is_in_use(const Path& folder) {
  return std::ranges::any_of(posix_file_system().list(folder), [&](const std::string& name) {
    if (!name.starts_with(kPresencePrefix)) return false;
    const Descriptor file{::open((folder / name).c_str(), O_RDWR | O_CLOEXEC)};
    struct flock lock = bytes_to_lock(0, 0);
    return ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  });
}

bool is_a_day_old(const Path& folder) {
  const auto limit = std::filesystem::file_time_type::clock::now() - 24h;
  return last_write_time(folder) < limit &&
         std::ranges::all_of(
             posix_file_system().list(folder),
             [&](const std::string& name) { return last_write_time(folder / name) < limit; });
}

/// That of the nearest folder above `file` that exists.
std::string device_above(const Path& file) {
  struct stat facts{};
  Path folder = file.parent_path();
  while (::stat(folder.c_str(), &facts) != 0 && folder.has_relative_path())
    folder = folder.parent_path();
  return std::to_string(facts.st_dev);
}

int open_folder(const Path& folder) {
  return ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/// Whether the folder that `opened` was opened for has been removed since it was made.
bool was_swept(const Descriptor& opened, const Path& folder) {
  struct stat named{};
  struct stat held{};
  if (::lstat(folder.c_str(), &named) != 0) return errno == ENOENT;
  return ::fstat(opened.get(), &held) == 0 && held.st_ino != named.st_ino;
}

/// The path of its trial's record, if that trial is gone. Otherwise empty.
Path lost_record(const Path& folder) {
  std::ifstream origin{folder / kOriginFile};
  std::string id;
  std::string record;
  if (!std::getline(std::getline(origin, id), record, '\0')) return {};
  // Jobs in different containers can share this folder, and not see each other's storage.
  std::string device;
  std::getline(std::ifstream{folder / kDeviceFile}, device);
  if (device != device_above(record)) return {};
  // The real disk, which has the points too, even where a simulated one has this job's own trial.
  FileSystem& disk = posix_file_system();
  if (disk.status(record).type == FileType::missing) return record;
  const auto file = disk.open(record, OpenMode::read);
  const std::int64_t size = file->size();
  if (size > std::int64_t{1} << 30) throw IoError("read", record, EFBIG);
  return read_text(*file, 0, size).find(id) == std::string::npos ? record : "";
}

}  // namespace

NodeFolder::NodeFolder(const Path& root, const Path& record, std::string trial_id)
    : record_(record.lexically_normal()), trial_id_(std::move(trial_id)) {
  // A copy of the trial has another path, and a new one of the same name another id.
  const std::string identity = fmt::format("{} {} {}", host_name(), trial_id_, record_.string());
  path_ = root / fmt::format("{}{:016x}", point_folder_prefix(), checksum(bytes_of(identity)));
}

NodeFolder::~NodeFolder() {
  int own = presence_.get();
  open_presence.compare_exchange_strong(own, -1);
}

void NodeFolder::sweep_others() const noexcept {
  const std::string prefix = point_folder_prefix();
  std::error_code error;
  for (std::filesystem::directory_iterator entry{path_.parent_path(), error}, end;
       !error && entry != end; entry.increment(error)) {
    const Path& other = entry->path();
    try {
      if (other == path_ || !other.filename().string().starts_with(prefix) ||
          !is_private_folder(other)) {
        continue;
      }
      const Descriptor claim{open_folder(other)};
      if (::flock(claim.get(), LOCK_EX | LOCK_NB) != 0 || is_in_use(other)) continue;
      const Path lost = lost_record(other);
      if (lost == record_)
        log(LogLevel::warning, "passing over the recovery points of an earlier trial of this name");
      if (!lost.empty() || is_a_day_old(other)) remove_all(other);
    } catch (const std::exception&) {
      continue;  // Another job is sweeping too, or its storage is out of reach.
    }
  }
}

void NodeFolder::claim() const {
  const int opened = open_folder(path_);
  while (::flock(opened, LOCK_SH) != 0 && errno == EINTR) continue;
  claim_.reset(opened);  // Only now is an earlier claim given up.
}

void NodeFolder::create(bool sees_record) const {
  std::error_code ignored;  // The next call says why.
  create_directories(path_.parent_path(), ignored);
  // A sweep that is under way may take the folder before the lock is granted.
  do {
    if (::mkdir(path_.c_str(), 0700) != 0 && errno != EEXIST)
      throw IoError("create the folder", path_, errno);
    claim();
  } while (was_swept(claim_, path_));
  if (!is_private_folder(path_))
    throw Error(fmt::format("{} is not a folder of this user's alone", path_.string()));
  if (!sees_record || is_address(record_)) return;
  write_at(*open(kDeviceFile), 0, bytes_of(device_above(record_) + "\n"));
  write_at(*open(kOriginFile), 0, bytes_of(trial_id_ + "\n" + record_.string()));
}

std::vector<std::string> NodeFolder::list_parts() const {
  if (!is_private_folder(path_)) return {};
  claim();
  if (was_swept(claim_, path_)) return {};
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (is_in_use(path_) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(2ms);
  std::vector<std::string> parts;
  for (std::string& name : posix_file_system().list(path_)) {
    if (name.starts_with(kPresencePrefix)) posix_file_system().remove(path_ / name);
    if (name.size() > 2 && name[name.size() - 2] == '.') parts.push_back(std::move(name));
  }
  return parts;
}

void NodeFolder::keep_only(const std::set<std::string>& parts) const {
  for (const std::string& name : posix_file_system().list(path_)) {
    if (name.find('.') != std::string::npos && !parts.contains(name))
      posix_file_system().remove(path_ / name);
  }
}

void NodeFolder::remove() const noexcept {
  std::error_code ignored;  // A later job sweeps it.
  if (is_private_folder(path_)) remove_all(path_, ignored);
}

void NodeFolder::require_room(std::int64_t bytes) const {
  std::int64_t held = 0;
  for (const std::string& name : posix_file_system().list(path_)) {
    struct stat facts{};
    if (::stat((path_ / name).c_str(), &facts) == 0) held += facts.st_blocks * 512;
  }
  if (bytes <= held) return;
  struct statfs disk{};
  if (::statfs(path_.c_str(), &disk) != 0) throw IoError("look at", path_, errno);
  // MPI and data loaders die if /dev/shm is full, and the program if the memory is.
  std::int64_t room = static_cast<std::int64_t>(disk.f_bavail) * disk.f_bsize / 10 * 9;
  if (disk.f_type == TMPFS_MAGIC) room = std::min(room, available_memory() / 2);
  if (bytes - held <= room) return;
  throw Error(fmt::format("they need {} on {}, and {} has room for {}", format_size(bytes),
                          host_name(), path_.parent_path().string(),
                          format_size(std::max<std::int64_t>(held + room, 0))));
}

int NodeFolder::open_descriptor(const std::string& name) const {
  const int descriptor = ::open((path_ / name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (descriptor < 0) throw IoError("create", path_ / name, errno);
  return descriptor;
}

void NodeFolder::join(const std::string& token, int rank) {
  presence_.reset(open_descriptor(std::string{kPresencePrefix} + token));
  // A forked child, such as a loader's worker, would keep the lock.
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(nullptr, nullptr, [] { ::close(open_presence.exchange(-1)); });
  open_presence = presence_.get();
  struct flock lock = bytes_to_lock(rank, 1);
  if (::fcntl(presence_.get(), F_OFD_SETLK, &lock) != 0)
    throw IoError("lock a file in", path_, errno);
  claim_.reset();
}

bool NodeFolder::has_died(int rank) const {
  struct flock lock = bytes_to_lock(rank, 1);
  return ::fcntl(presence_.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

std::unique_ptr<File> NodeFolder::open(const std::string& part) const {
  const Descriptor created{open_descriptor(part)};
  return posix_file_system().open(path_ / part, OpenMode::update);
}

void NodeFolder::reserve(const std::string& part, std::int64_t bytes) const {
  const Descriptor file{open_descriptor(part)};
  if (::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, bytes) != 0 && errno == ENOSPC)
    throw IoError("make room for", path_ / part, errno);
}

Descriptor NodeFolder::lock(const std::string& part) const {
  const int descriptor = open_descriptor(part);
  while (::flock(descriptor, LOCK_EX) != 0 && errno == EINTR) continue;
  return Descriptor{descriptor};
}

}  // namespace baton::detail
