#include "storage/verified_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

#include "core/checksum.hpp"
#include "core/files.hpp"

namespace baton::detail {
namespace {

void read_exactly(File& file, const Path& path, std::int64_t offset, std::span<std::byte> into) {
  // A network file system answers EIO while it reconnects.
  constexpr int kTries = 4;
  std::chrono::milliseconds pause{4};
  for (int tries = 1;; ++tries, pause *= 8) {
    try {
      if (file.read(offset, into) != std::ssize(into)) throw Damage(path, "is cut short");
      return;
    } catch (const IoError& error) {
      // This is how file systems with checksums of their own report a bad block.
      if (error.code() == EBADMSG || error.code() == EUCLEAN)
        throw Damage(path, "cannot be read: " + std::generic_category().message(error.code()));
      if (error.code() != EIO || tries == kTries) throw;
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

std::string read_stored_text(File& file, const Path& path, std::int64_t offset, std::int64_t size) {
  std::string text(static_cast<std::size_t>(size), '\0');
  read_exactly(file, path, offset, std::as_writable_bytes(std::span{text}));
  return text;
}

VerifiedFile::VerifiedFile(const Source& source, const FileRecord& record,
                           std::shared_ptr<File> open)
    : path_(source.location() / record.name),
      record_(record),
      file_(open ? std::move(open) : source.open(record.name)) {
  const std::int64_t written = record.size();
  if (const std::int64_t size = file_->size(); size != written) {
    throw Damage(path_, fmt::format("{}: it has {} bytes, but was written with {}",
                                    size < written ? "is cut short" : "has grown", size, written));
  }
}

void VerifiedFile::verify_head() {
  if (record_.head_size == 0) return;
  const std::string head = read_stored_text(*file_, path_, 0, record_.head_size);
  if (checksum(bytes_of(head)) != record_.head_checksum) {
    throw Damage(path_, "has a damaged description");
  }
}

void VerifiedFile::verify(std::int64_t offset, std::int64_t size) {
  if (size == 0) return;
  for (auto block = offset / kBlockSize; block < blocks_in(offset + size); ++block) {
    cached_block(block);
  }
}

void VerifiedFile::read(std::int64_t offset, std::span<std::byte> into) {
  while (!into.empty()) {
    const std::int64_t block = offset / kBlockSize;
    const std::int64_t skipped = offset % kBlockSize;
    const std::int64_t size = std::min(size_of_block(block) - skipped, std::ssize(into));
    const auto part = into.first(static_cast<std::size_t>(size));
    if (size == size_of_block(block)) {
      read_block(block, part);
    } else {
      std::copy_n(cached_block(block).begin() + skipped, size, part.begin());
    }
    offset += size;
    into = into.subspan(part.size());
  }
}

std::int64_t VerifiedFile::size_of_block(std::int64_t block) const {
  return std::min(kBlockSize, record_.body_size - (block * kBlockSize));
}

void VerifiedFile::read_block(std::int64_t block, std::span<std::byte> into) {
  const std::int64_t start = record_.head_size + (block * kBlockSize);
  read_exactly(*file_, path_, start, into);
  if (checksum(into) != record_.blocks.at(static_cast<std::size_t>(block))) {
    throw Damage(path_, fmt::format("is damaged: bytes {} to {} do not match their checksum", start,
                                    start + std::ssize(into) - 1));
  }
}

ByteView VerifiedFile::cached_block(std::int64_t block) {
  if (cached_ != block) {
    cached_ = -1;
    cache_.resize(static_cast<std::size_t>(size_of_block(block)));
    read_block(block, cache_);
    cached_ = block;
  }
  return cache_;
}

}  // namespace baton::detail
