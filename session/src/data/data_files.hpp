#pragma once

#include <baton/dataset.hpp>

#include <map>

#include "core/src/file_system.hpp"
#include "session/src/data/table.hpp"

namespace baton::detail {

/// Opens data files by their content, each once however many datasets use it.
class DataFiles {
 public:
  /// Throws Error, naming the path and the cause.
  TablePtr open(const Path& path, const OpenOptions& options = {});

 private:
  std::map<Path, TablePtr> tables_;
};

}  // namespace baton::detail
