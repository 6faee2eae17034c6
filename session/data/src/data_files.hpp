#pragma once

#include <baton/dataset.hpp>

#include <functional>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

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

/// Replaces each pattern by the files that match it, in the order of their paths' bytes. A name
/// that exists is never a pattern. Throws Error unless the result is one or more regular files.
std::vector<Path> find_files(const std::vector<Path>& patterns);

/// What a Dataset holds: the way to make its table, put off until `fit`.
class DatasetOpener {
 public:
  using Opener = std::function<TablePtr(DataFiles&)>;

  explicit DatasetOpener(Opener opener) : opener_(std::move(opener)) {}

  /// A Dataset that `opener` will open.
  static Dataset defer(Opener opener);

  /// Throws Error with the cause, to which the caller adds the dataset's name.
  static TablePtr open(const Dataset& dataset, DataFiles& files);

 private:
  Opener opener_;
};

}  // namespace baton::detail
