#pragma once

#include <baton/dataset.hpp>

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "data/table.hpp"
#include "formats/csv_survey.hpp"

namespace baton::detail::csv {

/// The columns that a file gives.
struct Schema {
  char decimal_mark = '.';
  std::vector<Column> columns;
  /// For each of them, its place in a row.
  std::vector<std::size_t> cells;
  /// Why each other column is left out, as sentences.
  std::map<std::string, std::string, std::less<>> absent;
  /// Why a column could not become float64, should another file have it as that.
  std::map<std::string, std::string> unfit_for_float{};
};

/// Throws Error if the decimal mark is in doubt, if a column that the options name is not to be
/// had, or if none is. Warns of a column of numbers that a few words spoil.
Schema choose_schema(const TextFile& text, const Layout& layout, const Survey& survey,
                     const OpenOptions& options);

}  // namespace baton::detail::csv
