#include <baton/dataset.hpp>

#include <baton/error.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/text.hpp"
#include "data_files.hpp"
#include "formats/formats.hpp"

namespace baton {

using detail::DataFiles;
using detail::DatasetOpener;
using detail::TablePtr;

namespace {

using NamedDatasets = std::vector<std::pair<std::string, Dataset>>;

std::vector<detail::FileSet> files_in(const NamedDatasets& parts) {
  std::vector<detail::FileSet> all;
  for (const auto& [name, part] : parts)
    std::ranges::copy(DatasetOpener::files(part), std::back_inserter(all));
  return all;
}

TablePtr open_part(const Dataset& part, DataFiles& files, std::string_view call) {
  TablePtr table = DatasetOpener::open(part, files);
  if (!table->mixture().empty()) {
    throw Error(fmt::format(
        "{} was given a mixture, which is an order and has no rows of its own. Call Dataset::mix "
        "last, and once.",
        call));
  }
  return table;
}

/// Returns their sum.
double check_weights(const NamedDatasets& parts, const std::vector<double>& weights) {
  if (parts.empty() || parts.size() != weights.size()) {
    throw Error(fmt::format(
        "Dataset::mix has {} parts and {} weights. Give it parts, and a weight for each.",
        parts.size(), weights.size()));
  }
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (!std::isfinite(sum) || sum <= 0 || std::ranges::min(weights) < 0) {
    throw Error(
        fmt::format("the weights of Dataset::mix are {}. Give numbers of 0 or more, and not all 0.",
                    fmt::join(weights, ", ")));
  }
  return sum;
}

}  // namespace

Dataset DatasetOpener::defer(Opener opener, std::vector<FileSet> files) {
  return Dataset{std::make_shared<const DatasetOpener>(std::move(opener), std::move(files))};
}

std::span<const detail::FileSet> DatasetOpener::files(const Dataset& dataset) {
  return dataset.source_ ? dataset.source_->files_ : std::span<const FileSet>{};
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
  const detail::FileSet set{std::move(files.paths_), std::move(options)};
  return DatasetOpener::defer([set](DataFiles& opened) { return opened.open_all(set); }, {set});
}

Dataset Dataset::tokens(Paths files, TokenOptions options) {
  const detail::FileSet set{.patterns = std::move(files.paths_), .is_indexed = false};
  return DatasetOpener::defer(
      [set, options](DataFiles& opened) {
        return detail::open_tokens(opened.find(set.patterns), options);
      },
      {set});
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
  std::vector<detail::FileSet> sets = files_in(parts);
  const auto open_parts = [parts = std::move(parts)](DataFiles& files) {
    std::vector<std::pair<std::string, TablePtr>> tables;
    tables.reserve(parts.size());
    for (const auto& [name, part] : parts)
      tables.emplace_back(name, open_part(part, files, "Dataset::zip"));
    return detail::zip_tables(tables);
  };
  return DatasetOpener::defer(open_parts, std::move(sets));
}

Dataset Dataset::mix(std::vector<std::pair<std::string, Dataset>> parts,
                     std::vector<double> weights) {
  std::vector<detail::FileSet> sets = files_in(parts);
  const auto open_parts = [parts = std::move(parts),
                           weights = std::move(weights)](DataFiles& files) {
    const double sum = check_weights(parts, weights);
    std::vector<detail::MixedTable> tables;
    for (const auto& [name, part] : parts) {
      if (name.empty() || !detail::is_utf8(name) ||
          std::ranges::count(tables, name, &detail::MixedTable::name) > 0) {
        throw Error(fmt::format(
            "{} cannot name a part of Dataset::mix. Give each a name of its own, in UTF-8.",
            detail::quote(name)));
      }
      tables.push_back(
          {name, open_part(part, files, "Dataset::mix"), weights[tables.size()] / sum});
    }
    return detail::mix_tables(std::move(tables));
  };
  return DatasetOpener::defer(open_parts, std::move(sets));
}

Dataset Dataset::slice(Count begin, std::optional<Count> end) const {
  const auto open_slice = [whole = *this, begin, end](DataFiles& files) {
    TablePtr table = open_part(whole, files, "slice");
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
  };
  return DatasetOpener::defer(open_slice, files_in({{"", *this}}));
}

}  // namespace baton
