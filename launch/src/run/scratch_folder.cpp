#include "run/scratch_folder.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <string>

#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/process.hpp"

namespace baton::launch {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRoot = "/dev/shm";

void remove_abandoned(const std::string& prefix) {
  std::error_code error;
  for (fs::directory_iterator entry{kRoot, error}, end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    struct stat status{};
    if (!name.starts_with(prefix) || ::lstat(entry->path().c_str(), &status) != 0 ||
        status.st_uid != ::geteuid())
      continue;
    int pid = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), pid);
    std::error_code ignored;
    if (pid > 0 && !detail::inspect_process(pid)) fs::remove_all(entry->path(), ignored);
  }
}

}  // namespace

ScratchFolder::ScratchFolder() {
  // Containers can share /dev/shm without sharing process ids.
  const auto machine =
      static_cast<std::uint32_t>(detail::checksum(detail::bytes_of(detail::machine_id())));
  const std::string prefix = fmt::format("baton-{:08x}-", machine);
  if (detail::inspect_process(::getpid())) remove_abandoned(prefix);
  std::string name = fmt::format("{}/{}{}-XXXXXX", kRoot, prefix, ::getpid());
  if (::mkdtemp(name.data()) != nullptr) path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  if (!path_.empty()) fs::remove_all(path_, ignored);
}

}  // namespace baton::launch
