#include "name_cache.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <span>
#include <string_view>
#include <thread>

#include "core/subprocess.hpp"

namespace baton::detail {
namespace {

/// Opening a folder makes NFS ask whether it has changed. While it is open, MooseFS prefers its
/// fresh listing to the names that it remembers as missing.
///
/// `readdir` would take a thousand names at once, and most callers need none.
class OpenFolder {
 public:
  explicit OpenFolder(const Path& path)
      : folder_(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    next();
  }

  /// Empty at the end.
  [[nodiscard]] std::string_view name() const {
    return rest_.empty() ? "" : rest_.subspan(offsetof(dirent64, d_name)).data();
  }

  void next() {
    if (!rest_.empty())
      rest_ = rest_.subspan(reinterpret_cast<const dirent64*>(rest_.data())->d_reclen);
    if (!rest_.empty()) return;
    // glibc 2.28 has no function for it.
    const auto size = ::syscall(SYS_getdents64, folder_.get(), entries_.data(), entries_.size());
    if (size > 0) rest_ = std::span{entries_}.first(static_cast<std::size_t>(size));
  }

 private:
  Descriptor folder_;
  alignas(dirent64) std::array<char, 1024> entries_{};
  std::span<const char> rest_;
};

bool look_up_anew(const Path& path) {
  // Linux distrusts its cache for a name that is about to be made. No folder can be linked to, so
  // this fails right after that.
  [[maybe_unused]] const int failed = ::link("/", path.c_str());
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 || (errno != ENOENT && errno != ESTALE);
}

bool refresh_in_folder(const Path& path) {
  const auto deadline = std::chrono::steady_clock::now() + kNameCacheLife;
  while (true) {
    OpenFolder folder{path.has_parent_path() ? path.parent_path() : "."};
    if (look_up_anew(path)) return true;
    const std::string name = path.filename();
    while (!folder.name().empty() && folder.name() != name) folder.next();
    if (folder.name().empty() || std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
  }
}

}  // namespace

bool refresh_name(const Path& path) {
  if (refresh_in_folder(path)) return true;
  // It may be a folder above it that has been replaced.
  const Path above = path.parent_path();
  return above.has_relative_path() && refresh_name(above) && refresh_in_folder(path);
}

void refresh_names_in(const Path& directory) {
  if (!refresh_name(directory)) return;
  for (OpenFolder folder{directory}; !folder.name().empty(); folder.next()) {
    const Path path = directory / folder.name();
    if (!look_up_anew(path)) refresh_in_folder(path);
  }
}

}  // namespace baton::detail
