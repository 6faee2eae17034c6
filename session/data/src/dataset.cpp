#include <baton/dataset.hpp>

#include <baton/error.hpp>

#include <fmt/core.h>

#include "data_files.hpp"
#include "formats/formats.hpp"

namespace baton {

using detail::DataFiles;
using detail::DatasetOpener;
using detail::TablePtr;

Dataset DatasetOpener::defer(Opener opener) {
  return Dataset{std::make_shared<const DatasetOpener>(std::move(opener))};
}

TablePtr DatasetOpener::open(const Dataset& dataset, DataFiles& files) {
  return dataset.source_ ? dataset.source_->opener_(files) : range_table(0);
}

Dataset Dataset::range(Count size) {
  return DatasetOpener::defer([size = std::int64_t{size}](DataFiles& /*files*/) {
    if (size < 0) throw Error(fmt::format("Dataset::range({}) has a negative size.", size));
    return detail::range_table(size);
  });
}

Dataset Dataset::open(Paths files, OpenOptions options) {
  return DatasetOpener::defer([paths = std::move(files.paths_), options = std::move(options)](
                                  DataFiles& opened) { return opened.open_all(paths, options); });
}

Dataset Dataset::tokens(Paths files, TokenOptions options) {
  return DatasetOpener::defer([paths = std::move(files.paths_), options](DataFiles& /*opened*/) {
    return detail::open_tokens(paths, options);
  });
}

Dataset Dataset::in_memory(std::shared_ptr<const void> values, std::int64_t count, ElementType type,
                           Shape sample_shape) {
  return DatasetOpener::defer([values = std::move(values), count, type,
                               shape = std::move(sample_shape.extents)](DataFiles& /*files*/) {
    const std::int64_t width = detail::element_count(shape).value_or(0);
    if (width == 0 || count % width != 0) {
      throw Error(fmt::format(
          "the {} values of Dataset::from do not divide into samples of {}. Give it the shape of "
          "one sample, not of the whole array.",
          count, detail::describe(type, shape)));
    }
    return detail::memory_table(values, count / width, {detail::kOnlyColumn, type, shape});
  });
}

Dataset Dataset::zip(std::vector<std::pair<std::string, Dataset>> parts) {
  return DatasetOpener::defer([parts = std::move(parts)](DataFiles& files) {
    std::vector<std::pair<std::string, TablePtr>> tables;
    tables.reserve(parts.size());
    for (const auto& [name, part] : parts)
      tables.emplace_back(name, DatasetOpener::open(part, files));
    return detail::zip_tables(tables);
  });
}

Dataset Dataset::slice(Count begin, std::optional<Count> end) const {
  return DatasetOpener::defer([whole = *this, begin, end](DataFiles& files) {
    TablePtr table = DatasetOpener::open(whole, files);
    const std::int64_t size = table->size();
    const auto resolve = [size](std::int64_t bound) { return bound < 0 ? size + bound : bound; };
    const std::int64_t first = resolve(begin);
    const std::int64_t last = resolve(end.value_or(size));
    if (first < 0 || first > last || last > size) {
      throw Error(fmt::format(
          "slice({}{}) is not a range within its {} samples. Change the bounds, or check the data.",
          std::int64_t{begin}, end ? fmt::format(", {}", std::int64_t{*end}) : "", size));
    }
    return detail::slice_table(std::move(table), first, last);
  });
}

}  // namespace baton
