#include "data_files.hpp"

#include <fmt/core.h>

#include <array>
#include <set>
#include <string>
#include <string_view>

#include "core/text.hpp"
#include "data/table.hpp"
#include "formats/formats.hpp"
#include "input_stream.hpp"

namespace baton::detail {
namespace {

struct Signature {
  std::string_view start;
  std::string_view advice;
};

// What is often found in the place of a data file.
constexpr auto kMistakes = std::to_array<Signature>({
    {"\x1F\x8B", "It was gzipped twice: unpack it once."},
    {"\x89HDF", "It is HDF5, but gzipped or damaged: unpack it, or copy it again."},
    {"PK\x03\x04",
     "It is a zip archive, as .npz files are: unpack it, and join the arrays with Dataset::zip. If "
     "it is a workbook, save the sheet as CSV."},
    {"PAR1", "It is a Parquet file: save its columns as HDF5 or .npy."},
    {"BZh", "It is compressed with bzip2: unpack it."},
    {"\xFD\x37zXZ", "It is compressed with xz: unpack it."},
    {"\x28\xB5\x2F\xFD", "It is compressed with zstd: unpack it."},
    {"<!", "It looks like a web page: download the file again."},
    {"<html", "It looks like a web page: download the file again."},
    {"<?xml", "It is XML, as a server's error message may be: download the file again."},
    {"{\"", "It looks like JSON: save its columns as CSV, HDF5 or .npy."},
    {"\xD0\xCF\x11\xE0", "It is an Excel workbook: save the sheet as CSV."},
    {"version https:", "It is a Git LFS pointer: run `git lfs pull`."},
});

std::string_view advice_for(std::string_view head) {
  for (const Signature& signature : kMistakes) {
    if (head.starts_with(signature.start)) return signature.advice;
  }
  return {};
}

TablePtr read_table(const Path& path, const OpenOptions& options) {
  // First, as an HDF5 file may start with any bytes that its writer likes.
  if (is_hdf5(path)) return open_hdf5(path, options.columns);

  std::array<char, 16> buffer{};
  const std::int64_t count = open_stream(path)->read(std::as_writable_bytes(std::span{buffer}));
  const std::string_view head{buffer.data(), static_cast<std::size_t>(count)};
  if (is_npy(head)) return open_npy(path, options.columns);
  if (is_idx(head)) return open_idx(path, options.columns);

  const std::string name = quote(path.string());
  if (head.empty()) throw Error(fmt::format("{} is empty. Copy or download it again.", name));
  std::string_view advice = advice_for(head);
  if (advice.empty() && is_text(head)) return open_csv(path, options);
  if (advice.empty())
    advice =
        "Convert it, or load it yourself and use Dataset::from. Dataset::tokens reads flat files.";
  throw Error(fmt::format("{} is not an HDF5, .npy, IDX or CSV file. {}", name, advice));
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
