#pragma once

#include <baton/dataset.hpp>

#include <map>
#include <tuple>

#include "core/file_system.hpp"
#include "data/table.hpp"

namespace baton::detail {

/// Opens data files by their content, each once however many datasets use it in the same way.
/// Each call throws Error, naming the path and the cause.
class DataFiles {
 public:
  /// One regular file.
  TablePtr open(const Path& path, const OpenOptions& options = {});
  /// As `Dataset::open`.
  TablePtr open_all(const std::vector<Path>& patterns, const OpenOptions& options);

 private:
  using Key = std::tuple<Path, std::vector<std::string>, char, char, std::optional<std::int64_t>>;

  std::map<Key, TablePtr> tables_;
};

}  // namespace baton::detail
