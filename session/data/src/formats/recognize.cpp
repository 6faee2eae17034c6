#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "core/encoding.hpp"
#include "core/text.hpp"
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
    {"BZh", "It is compressed with bzip2: unpack it."},
    {"\xFD\x37zXZ", "It is compressed with xz: unpack it."},
    {"\x28\xB5\x2F\xFD", "It is compressed with zstd: unpack it."},
    {"<!", "It looks like a web page: download the file again."},
    {"<html", "It looks like a web page: download the file again."},
    {"<?xml", "It is XML, as a server's error message may be: download the file again."},
    {"\xD0\xCF\x11\xE0", "It is an Excel workbook: save the sheet as CSV."},
    {"version https:", "It is a Git LFS pointer: run `git lfs pull`."},
});

std::string_view advice_for(std::string_view head) {
  for (const Signature& signature : kMistakes) {
    if (head.starts_with(signature.start)) return signature.advice;
  }
  return {};
}

/// In an encoding of any width.
bool is_text(std::string_view head) {
  const auto is_binary = [](unsigned char c) { return c < '\t' || (c > '\r' && c < '\x1A'); };
  return !head.empty() && std::ranges::none_of(to_utf8(head), is_binary);
}

}  // namespace

FileFormat recognize(const Path& path) {
  // First, as an HDF5 file may start with any bytes that its writer likes.
  if (is_hdf5(path)) return FileFormat::hdf5;

  std::array<char, 16> buffer{};
  const std::int64_t count = open_stream(path)->read(std::as_writable_bytes(std::span{buffer}));
  const std::string_view head{buffer.data(), static_cast<std::size_t>(count)};
  if (is_npy(head)) return FileFormat::npy;
  if (is_idx(head)) return FileFormat::idx;
  if (head.starts_with("PAR1")) return FileFormat::parquet;
  if (head.starts_with("ARROW1")) return FileFormat::arrow_file;
  if (head.starts_with("\xFF\xFF\xFF\xFF")) return FileFormat::arrow_stream;
  if (head.starts_with("{")) return FileFormat::json_lines;

  const std::string name = quote(path.string());
  if (head.empty()) throw Error(fmt::format("{} is empty. Copy or download it again.", name));
  std::string_view advice = advice_for(head);
  if (advice.empty() && is_text(head)) return FileFormat::csv;
  if (advice.empty())
    advice =
        "Convert it, or load it yourself and use Dataset::from. Dataset::tokens reads flat files.";
  throw Error(fmt::format("{} is not an HDF5, .npy, IDX or CSV file. {}", name, advice));
}

TablePtr open_arrays(const Path& path, FileFormat format, const std::vector<std::string>& columns) {
  if (format == FileFormat::hdf5) return open_hdf5(path, columns);
  return format == FileFormat::npy ? open_npy(path, columns) : open_idx(path, columns);
}

}  // namespace baton::detail
