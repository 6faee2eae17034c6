#pragma once

#include <baton/dataset.hpp>

#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/file_system.hpp"
#include "core/json.hpp"
#include "data/shards.hpp"
#include "data/table.hpp"

namespace baton::detail {

/// The arguments of a call to `Dataset::open`, or the files of `Dataset::tokens`.
struct FileSet {
  std::vector<Path> patterns;
  OpenOptions options{};
  bool is_indexed = true;
};

/// Replaces each pattern by the files that match it, in the order of their paths' bytes, and a
/// folder of Hugging Face's `save_to_disk` by its files. A name that exists is never a pattern.
/// `sort` may put one pattern's matches in another order. Throws Error unless the result is one or
/// more regular files.
std::vector<Path> find_files(const std::vector<Path>& patterns,
                             const std::function<void(std::vector<Path>&)>& sort = {});

/// Opens data files by their content. Each is indexed once, however many datasets use it in the
/// same way. Each call throws Error, naming the path and the cause.
class DataFiles {
 public:
  explicit DataFiles(FileIndexes indexes = {}) : indexes_(std::move(indexes)) {}

  /// Indexes one file, unless that has been done. A fault in it is thrown when it is opened.
  const std::string& index(const Path& path, const OpenOptions& options);
  [[nodiscard]] FileIndexes take_indexes() { return std::move(indexes_); }

  /// As `find_files`, with the matches in the order of the numbers in their names.
  std::vector<Path> find(const std::vector<Path>& patterns);
  /// Whether that has differed from the order of their bytes, since the last call.
  bool take_was_reordered() { return std::exchange(was_reordered_, false); }
  /// For a stored run that has read them so.
  void sort_by_bytes() { sorts_by_bytes_ = true; }

  /// As `Dataset::open`.
  TablePtr open_all(const FileSet& set);

 private:
  FileIndexes indexes_;
  /// By the indexes of their files, so that datasets share what has been read.
  std::map<std::vector<const std::string*>, TablePtr> tables_;
  bool sorts_by_bytes_ = false;
  bool was_reordered_ = false;
};

/// What a Dataset holds: the way to make its table, put off until `fit`.
class DatasetOpener {
 public:
  using Opener = std::function<TablePtr(DataFiles&)>;

  DatasetOpener(Opener opener, std::vector<FileSet> files)
      : opener_(std::move(opener)), files_(std::move(files)) {}

  /// A Dataset that `opener` will open, from `files` if it has any.
  static Dataset defer(Opener opener, std::vector<FileSet> files = {});

  static std::span<const FileSet> files(const Dataset& dataset);
  /// Throws Error with the cause, to which the caller adds the dataset's name.
  static TablePtr open(const Dataset& dataset, DataFiles& files);

 private:
  Opener opener_;
  std::vector<FileSet> files_;
};

}  // namespace baton::detail
