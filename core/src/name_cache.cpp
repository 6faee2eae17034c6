#include "name_cache.hpp"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <string_view>
#include <thread>

namespace baton::detail {
namespace {

/// Opening a folder makes NFS ask whether it has changed. While it is open, MooseFS prefers its
/// fresh listing to the names that it remembers as missing.
class OpenFolder {
 public:
  explicit OpenFolder(const Path& path) : stream_(::opendir(path.c_str()), ::closedir) { next(); }

  /// Empty at the end.
  [[nodiscard]] std::string_view name() const {
    return entry_ != nullptr ? &entry_->d_name[0] : "";
  }
  void next() { entry_ = stream_ ? ::readdir(stream_.get()) : nullptr; }

 private:
  std::unique_ptr<DIR, int (*)(DIR*)> stream_;
  const dirent* entry_ = nullptr;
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
