#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/file_system.hpp"
#include "lru_cache.hpp"

namespace baton::detail {

/// Bytes that can be read at any offset, from any thread.
class RandomAccessBytes {
 public:
  virtual ~RandomAccessBytes() = default;

  /// Fills all of `into`, from a range that was there at the opening. Throws Error, naming the
  /// file.
  virtual void read(std::int64_t offset, std::span<std::byte> into) const = 0;
  [[nodiscard]] virtual bool is_in_memory() const = 0;
};

using RandomAccessPtr = std::shared_ptr<const RandomAccessBytes>;

RandomAccessPtr bytes_in_memory(std::vector<std::byte> bytes);

/// How many files one pool may keep open: an eighth of the process's limit, and at most `most`.
std::int64_t descriptor_budget(std::int64_t most);

/// A file that is read in place. All of them share a few descriptors, and reopen when they must.
/// Nothing is mapped, so a file that shrinks gives an error and no SIGBUS.
class PooledFile final : public RandomAccessBytes {
 public:
  explicit PooledFile(const Path& path);

  void read(std::int64_t offset, std::span<std::byte> into) const override;
  [[nodiscard]] bool is_in_memory() const override { return false; }

  /// Absolute, as the program may change its working folder.
  [[nodiscard]] const Path& path() const { return path_; }
  /// At the opening.
  [[nodiscard]] std::int64_t size() const { return size_; }
  /// Throws Error if the size is another by now.
  void check_size() const;

 private:
  [[nodiscard]] std::shared_ptr<File> file() const;
  [[noreturn]] void fail_changed(File& file) const;

  Path path_;
  std::int64_t size_ = 0;
  LruCache<File>::Partition open_;
};

}  // namespace baton::detail
