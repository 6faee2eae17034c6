#include "random_access.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/text.hpp"

namespace baton::detail {
namespace {

class MemoryBytes final : public RandomAccessBytes {
 public:
  explicit MemoryBytes(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {}

  void read(std::int64_t offset, std::span<std::byte> into) const override {
    std::memcpy(into.data(), bytes_.data() + offset, into.size());
  }
  [[nodiscard]] bool is_in_memory() const override { return true; }

 private:
  std::vector<std::byte> bytes_;
};

LruCache<File>& open_files() {
  // Never destroyed, since a table may last until the process ends.
  static auto* const files = new LruCache<File>{descriptor_budget(4096)};
  return *files;
}

}  // namespace

RandomAccessPtr bytes_in_memory(std::vector<std::byte> bytes) {
  return std::make_shared<MemoryBytes>(std::move(bytes));
}

std::int64_t descriptor_budget(std::int64_t most) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp(static_cast<std::int64_t>(limit.rlim_cur / 8), std::int64_t{1}, most);
}

PooledFile::PooledFile(const Path& path)
    : path_(std::filesystem::absolute(path)), open_(open_files()) {
  size_ = open_.get(0, 1, [&] { return file_system().open(path_, OpenMode::read); })->size();
}

void PooledFile::read(std::int64_t offset, std::span<std::byte> into) const {
  const std::shared_ptr<File> open = file();
  if (open->read(offset, into) < std::ssize(into)) fail_changed(*open);
}

void PooledFile::check_size() const {
  if (const std::shared_ptr<File> open = file(); open->size() != size_) fail_changed(*open);
}

std::shared_ptr<File> PooledFile::file() const {
  return open_.get(0, 1, [&] {
    std::unique_ptr<File> reopened = file_system().open(path_, OpenMode::read);
    if (reopened->size() != size_) fail_changed(*reopened);
    return reopened;
  });
}

void PooledFile::fail_changed(File& file) const {
  throw Error(fmt::format(
      "{} has changed while in use: it had {} bytes, and now has {}. Put it back as it was, and "
      "leave data files alone during a run.",
      quote(path_.string()), size_, file.size()));
}

}  // namespace baton::detail
