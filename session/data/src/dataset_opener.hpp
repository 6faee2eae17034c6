#pragma once

#include <baton/dataset.hpp>

#include <functional>
#include <utility>

#include "data/table.hpp"
#include "data_files.hpp"

namespace baton::detail {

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
