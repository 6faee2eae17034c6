#pragma once

#include <baton/error.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton::detail {

using Path = std::filesystem::path;
using ByteView = std::span<const std::byte>;

/// Direct I/O wants addresses, offsets and lengths that are multiples of this.
inline constexpr std::int64_t kPageSize = 4096;

/// A failed file operation. Reads as "cannot <action> <path>: <what errno says>".
class IoError : public Error {
 public:
  IoError(std::string_view action, const Path& path, int code);
  /// The errno value.
  [[nodiscard]] int code() const { return code_; }

 private:
  int code_;
};

/// An open file. Each call throws IoError on failure. The destructor closes it and cannot report
/// failure, so whoever wrote calls `close`. Calls at different offsets may run at once.
class File {
 public:
  virtual ~File() = default;

  /// Returns the number of bytes read, which is less than asked only at the end of the file.
  virtual std::int64_t read(std::int64_t offset, std::span<std::byte> into) = 0;
  /// Writes the pieces end to end. After a failure any part of them may have been written.
  virtual void write(std::int64_t offset, std::span<const ByteView> pieces) = 0;
  virtual std::int64_t size() = 0;
  virtual void resize(std::int64_t size) = 0;
  /// Makes the contents durable. The file's name is durable once its folder is synced.
  virtual void sync() = 0;
  virtual void close() = 0;
};

enum class OpenMode : std::uint8_t {
  read,
  update,         ///< Read and write a file that exists.
  create,         ///< Fails with EEXIST if the name is taken.
  create_direct,  ///< As `create`, for page-aligned writes that skip the page cache if allowed.
};

enum class FileType : std::uint8_t { missing, regular, directory, other };

struct FileStatus {
  FileType type = FileType::missing;  ///< Of the target, for a symbolic link.
  std::int64_t size = 0;
  bool is_symlink = false;
  bool has_other_names = false;  ///< Whether it has more than one hard link.
};

/// Every operation on a run's files goes through here, so that tests can fail any one of them and
/// drop whatever was not synced. Thread-safe. Each call throws IoError on failure.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual std::unique_ptr<File> open(const Path& path, OpenMode mode) = 0;
  virtual FileStatus status(const Path& path) = 0;
  /// The names in a folder, sorted.
  virtual std::vector<std::string> list(const Path& directory) = 0;
  /// Returns false if it was there already.
  virtual bool make_directory(const Path& path) = 0;
  /// Atomic. Replaces a file or an empty folder.
  virtual void rename(const Path& from, const Path& to) = 0;
  virtual void link(const Path& existing, const Path& name) = 0;
  /// Removes a file, a symbolic link or an empty folder. One that is not there is no failure.
  virtual void remove(const Path& path) = 0;
  /// Makes the names in a folder durable.
  virtual void sync_directory(const Path& directory) = 0;
};

FileSystem& posix_file_system();

/// The one that Baton uses: the real one, unless a test has replaced it.
FileSystem& file_system();

/// Replaces `file_system()` on all threads while it lives.
class ScopedFileSystem {
 public:
  explicit ScopedFileSystem(FileSystem& replacement);
  ScopedFileSystem(const ScopedFileSystem&) = delete;
  ScopedFileSystem& operator=(const ScopedFileSystem&) = delete;
  ~ScopedFileSystem();

 private:
  FileSystem* previous_;
};

}  // namespace baton::detail
