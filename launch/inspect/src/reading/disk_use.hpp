#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <utility>

#include "core/file_system.hpp"
#include "table.hpp"

namespace baton::inspect {

/// Adds up the sizes of files, so that a damaged checkpoint has one too. A file that several
/// checkpoints share counts once.
class DiskUse {
 public:
  /// Returns the bytes under `path` that have not been counted yet. Symbolic links inside it are
  /// skipped, as is what vanishes meanwhile. Throws IoError.
  std::int64_t add(const detail::Path& path);

 private:
  std::int64_t add(const detail::Path& path, const detail::FileStatus& status);

  std::set<std::pair<std::uint64_t, std::uint64_t>> shared_;
};

/// Nothing if some of it cannot be listed.
std::optional<std::int64_t> size_of_folder(const detail::Path& folder);
Cell size_cell(const detail::Path& folder);

}  // namespace baton::inspect
