#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/format/description.hpp"
#include "core/file_system.hpp"

namespace baton::detail {

/// Throws Damage if the file is short, and IoError if the storage keeps failing to return it.
std::string read_stored_text(File& file, const Path& path, std::int64_t offset, std::int64_t size);

/// Reads one file of a checkpoint, and checks every block that it touches. It never calls HDF5,
/// which can crash or loop on a damaged file. Each call throws Damage, or IoError.
class VerifiedFile {
 public:
  /// Opens the file unless it is `open`, and checks its size. `record` must outlive this.
  VerifiedFile(const Source& source, const FileRecord& record, std::shared_ptr<File> open = {});

  void verify_head();
  /// Checks the blocks under a range of the body.
  void verify(std::int64_t offset, std::int64_t size);
  /// Reads a range of the body. After a failure `into` may hold anything.
  void read(std::int64_t offset, std::span<std::byte> into);

 private:
  [[nodiscard]] std::int64_t size_of_block(std::int64_t block) const;
  void read_block(std::int64_t block, std::span<std::byte> into);
  /// The last one stays in memory, since small neighbouring entries share a block.
  ByteView cached_block(std::int64_t block);

  Path path_;
  const FileRecord& record_;
  std::shared_ptr<File> file_;
  std::vector<std::byte> cache_;
  std::int64_t cached_ = -1;
};

}  // namespace baton::detail
