#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "core/file_system.hpp"

namespace baton::detail {

/// A file's contents, read once from start to end.
class InputStream {
 public:
  virtual ~InputStream() = default;

  /// Returns the number of bytes read, which is less than asked only at the end. Throws Error,
  /// naming the file. Damage to a gzipped file may show only once the end is reached.
  virtual std::int64_t read(std::span<std::byte> into) = 0;

  /// The length of the contents, if that is known before they are read.
  [[nodiscard]] virtual std::optional<std::int64_t> size() const = 0;
};

/// Unpacks the file as it goes, if it starts as gzip does.
std::unique_ptr<InputStream> open_stream(const Path& path);

}  // namespace baton::detail
