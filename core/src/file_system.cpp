#include "core/file_system.hpp"

#include <fmt/core.h>

#include <atomic>
#include <system_error>

namespace baton::detail {
namespace {

std::atomic<FileSystem*> replaced{nullptr};

}  // namespace

IoError::IoError(std::string_view action, const Path& path, int code)
    : Error(fmt::format("cannot {} {}: {}", action, path.string(),
                        std::generic_category().message(code))),
      code_(code) {}

FileSystem& file_system() {
  FileSystem* replacement = replaced.load();
  return replacement != nullptr ? *replacement : posix_file_system();
}

ScopedFileSystem::ScopedFileSystem(FileSystem& replacement)
    : previous_(replaced.exchange(&replacement)) {}

ScopedFileSystem::~ScopedFileSystem() { replaced.store(previous_); }

}  // namespace baton::detail
