#include "data_files.hpp"

#include <fmt/core.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>
#include <set>
#include <string_view>

#include "core/checksum.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "formats/columnar.hpp"
#include "formats/csv.hpp"
#include "formats/formats.hpp"

namespace baton::detail {
namespace {

/// Hosts may have different files at one path, so some of the content is a part of it.
std::string index_key(const Path& path, const OpenOptions& options) {
  constexpr std::int64_t kEndBytes = 256;
  std::error_code failure;
  const Path canonical = std::filesystem::canonical(path, failure);
  const std::unique_ptr<File> file = file_system().open(path, OpenMode::read);
  const std::string ends =
      read_text(*file, 0, kEndBytes) +
      read_text(*file, std::max<std::int64_t>(file->size() - kEndBytes, 0), kEndBytes);
  return fmt::format(
      "{} {} {} {}", (failure ? path : canonical).string(), file->size(), checksum(bytes_of(ends)),
      std::tuple{options.columns, int{options.delimiter}, int{options.decimal_mark},
                 options.header_line ? fmt::to_string(std::int64_t{*options.header_line}) : ""});
}

Json index_file(const Path& path, const OpenOptions& options) {
  const FileFormat format = recognize(path);
  Json index{{"format", format}};
  if (format == FileFormat::csv) index["contents"] = index_csv(path, options);
  if (is_columnar(format)) index["contents"] = index_columnar(path, format, options.columns);
  return index;
}

Json unpack_index(const std::string& packed) {
  Json index = Json::from_cbor(packed, true, true, Json::cbor_tag_handler_t::store);
  if (index.contains("error")) throw Error(index["error"].get<std::string>());
  return index;
}

TablePtr open_indexed(const std::vector<Path>& paths,
                      const std::vector<const std::string*>& indexes, const OpenOptions& options) {
  std::vector<NamedTable> parts;
  ColumnarFiles columnar{options.columns};
  const auto end_columnar = [&] {
    if (!columnar.is_empty())
      parts.push_back(std::exchange(columnar, ColumnarFiles{options.columns}).table());
  };
  for (std::size_t at = 0; at < paths.size(); ++at) {
    const Json index = unpack_index(*indexes[at]);
    const FileFormat format = index.at("format");
    if (is_columnar(format)) {
      columnar.add(paths[at], format, index.at("contents"));
      continue;
    }
    end_columnar();
    parts.push_back({paths[at].string(), format == FileFormat::csv
                                             ? open_csv(paths[at], options, index.at("contents"))
                                             : open_arrays(paths[at], format, options.columns)});
  }
  end_columnar();
  reconcile_csv(parts);
  return join_tables(parts);
}

}  // namespace

const std::string& DataFiles::index(const Path& path, const OpenOptions& options) {
  std::string& packed = indexes_[index_key(path, options)];
  if (!packed.empty()) return packed;
  try {
    Json::to_cbor(index_file(path, options), packed);
  } catch (const Error& error) {
    Json::to_cbor({{"error", error.what()}}, packed);
  }
  return packed;
}

std::vector<Path> DataFiles::find(const std::vector<Path>& patterns) {
  return find_files(patterns, [this](std::vector<Path>& matches) {
    const auto is_before = [](const Path& a, const Path& b) {
      return ::strverscmp(a.c_str(), b.c_str()) < 0;
    };
    if (sorts_by_bytes_ || std::ranges::is_sorted(matches, is_before)) return;
    std::ranges::sort(matches, is_before);
    was_reordered_ = true;
  });
}

TablePtr DataFiles::open_all(const FileSet& set) {
  std::set<std::string_view> seen;
  for (const std::string& name : set.options.columns) {
    if (!seen.insert(name).second) {
      throw Error(fmt::format("OpenOptions::columns has {} twice. Name it once.", quote(name)));
    }
  }
  const std::vector<Path> paths = find(set.patterns);
  std::vector<const std::string*> indexes;
  for (const Path& path : paths) {
    indexes.push_back(&index(path, set.options));
    unpack_index(*indexes.back());  // A fault need not wait for the other files.
  }
  TablePtr& table = tables_[indexes];
  if (!table) table = open_indexed(paths, indexes, set.options);
  return table;
}

}  // namespace baton::detail
