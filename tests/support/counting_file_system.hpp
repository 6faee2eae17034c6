#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "support/forwarding_file_system.hpp"

namespace baton::testing {

/// The real file system, with counts of what is read from it. It must outlive its files.
class CountingFileSystem final : public ForwardingFileSystem {
 public:
  /// With `file_name`, only the bytes of files of that name count.
  explicit CountingFileSystem(Path file_name = {}) : file_name_(std::move(file_name)) {}

  [[nodiscard]] std::int64_t bytes_read() const { return bytes_read_; }
  /// To `open`, `status` and `list`.
  [[nodiscard]] std::int64_t calls() const { return calls_; }
  [[nodiscard]] std::int64_t names_listed() const { return names_listed_; }

  std::unique_ptr<detail::File> open(const Path& path, detail::OpenMode mode) override {
    ++calls_;
    auto file = ForwardingFileSystem::open(path, mode);
    if (!file_name_.empty() && path.filename() != file_name_) return file;
    return std::make_unique<CountingFile>(std::move(file), bytes_read_);
  }
  detail::FileStatus status(const Path& path) override {
    ++calls_;
    return ForwardingFileSystem::status(path);
  }
  std::vector<std::string> list(const Path& directory) override {
    ++calls_;
    std::vector<std::string> names = ForwardingFileSystem::list(directory);
    names_listed_ += std::ssize(names);
    return names;
  }

 private:
  class CountingFile final : public detail::File {
   public:
    CountingFile(std::unique_ptr<File> file, std::atomic<std::int64_t>& total)
        : file_(std::move(file)), total_(total) {}

    std::int64_t read(std::int64_t offset, std::span<std::byte> into) override {
      const std::int64_t count = file_->read(offset, into);
      total_ += count;
      return count;
    }
    void write(std::int64_t offset, std::span<const detail::ByteView> pieces) override {
      file_->write(offset, pieces);
    }
    std::int64_t size() override { return file_->size(); }
    void resize(std::int64_t size) override { file_->resize(size); }
    void sync() override { file_->sync(); }
    void close() override { file_->close(); }

   private:
    std::unique_ptr<File> file_;
    std::atomic<std::int64_t>& total_;
  };

  Path file_name_;
  std::atomic<std::int64_t> calls_ = 0;
  std::atomic<std::int64_t> names_listed_ = 0;
  std::atomic<std::int64_t> bytes_read_ = 0;
};

}  // namespace baton::testing
