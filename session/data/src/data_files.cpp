#include "data_files.hpp"

#include <fmt/core.h>

#include <array>
#include <set>
#include <string>
#include <string_view>

#include "core/text.hpp"
#include "data/table.hpp"
#include "formats/csv.hpp"
#include "formats/formats.hpp"

namespace baton::detail {
namespace {

TablePtr read_table(const Path& path, const OpenOptions& options) {
  const FileFormat format = recognize(path);
  if (is_columnar(format)) throw Error(fmt::format("{} cannot be read.", quote(path.string())));
  if (format == FileFormat::csv) return open_csv(path, options, index_csv(path, options));
  return open_arrays(path, format, options.columns);
}

}  // namespace

TablePtr DataFiles::open(const Path& path, const OpenOptions& options) {
  std::error_code failure;
  const Path canonical = std::filesystem::canonical(path, failure);
  TablePtr& table = tables_[{failure ? path : canonical, options.columns, options.delimiter,
                             options.decimal_mark, options.header_line}];
  if (!table) table = read_table(path, options);
  return table;
}

TablePtr DataFiles::open_all(const std::vector<Path>& patterns, const OpenOptions& options) {
  std::set<std::string_view> seen;
  for (const std::string& name : options.columns) {
    if (!seen.insert(name).second) {
      throw Error(fmt::format("OpenOptions::columns has {} twice. Name it once.", quote(name)));
    }
  }
  std::vector<NamedTable> parts;
  for (const Path& path : find_files(patterns))
    parts.push_back({path.string(), open(path, options)});
  reconcile_csv(parts);
  return join_tables(parts);
}

}  // namespace baton::detail
