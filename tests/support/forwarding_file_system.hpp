#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/file_system.hpp"

namespace baton::testing {

/// The real file system, as a base for those that change only some of its calls.
class ForwardingFileSystem : public detail::FileSystem {
 public:
  using Path = detail::Path;

  std::unique_ptr<detail::File> open(const Path& path, detail::OpenMode mode) override {
    return real_.open(path, mode);
  }
  detail::FileStatus status(const Path& path) override { return real_.status(path); }
  std::vector<std::string> list(const Path& directory) override { return real_.list(directory); }
  bool make_directory(const Path& path) override { return real_.make_directory(path); }
  void rename(const Path& from, const Path& to) override { real_.rename(from, to); }
  void link(const Path& existing, const Path& name) override { real_.link(existing, name); }
  void remove(const Path& path) override { real_.remove(path); }
  void sync_directory(const Path& directory) override { real_.sync_directory(directory); }
  void refresh(const Path& path) override { real_.refresh(path); }
  void refresh_entries(const Path& directory) override { real_.refresh_entries(directory); }

 private:
  FileSystem& real_ = detail::posix_file_system();
};

}  // namespace baton::testing
