#include "session/src/data/data_files.hpp"

#include <fmt/core.h>

#include <array>
#include <string>
#include <string_view>

#include "core/src/text.hpp"
#include "session/src/data/idx.hpp"
#include "session/src/data/input.hpp"

namespace baton::detail {
namespace {

struct Signature {
  std::string_view start;
  std::string_view advice;
};

// What is often found in the place of a data file.
constexpr auto kMistakes = std::to_array<Signature>({
    {"\x1F\x8B", "It was gzipped twice: unpack it once."},
    {"PK\x03\x04", "It is a zip archive: unpack it."},
    {"BZh", "It is compressed with bzip2: unpack it."},
    {"\xFD\x37zXZ", "It is compressed with xz: unpack it."},
    {"\x28\xB5\x2F\xFD", "It is compressed with zstd: unpack it."},
    {"<", "It looks like a web page: download the file again."},
    {"version https:", "It is a Git LFS pointer: run `git lfs pull`."},
});

std::string_view advice_for(std::string_view head) {
  for (const Signature& signature : kMistakes) {
    if (head.starts_with(signature.start)) return signature.advice;
  }
  return "Convert it, or load it yourself and use Dataset::from.";
}

void check_is_file(const Path& path) {
  const std::string name = quote(path.string());
  const FileStatus status = file_system().status(path);
  if (status.type == FileType::missing) {
    std::error_code ignored;
    const std::string from =
        path.is_relative() ? " in " + quote(std::filesystem::current_path(ignored).string()) : "";
    throw Error(
        fmt::format("{} does not exist{}{}. Check the path, which every rank must be able to read.",
                    name, from, status.is_symlink ? " (it is a broken link)" : ""));
  }
  if (status.type == FileType::directory) {
    throw Error(fmt::format("{} is a folder. Name a data file in it.", name));
  }
  if (status.type != FileType::regular) {
    throw Error(fmt::format("{} is not a regular file. Save the data to one.", name));
  }
}

TablePtr read_table(const Path& path) {
  std::array<char, 16> buffer{};
  const std::int64_t count = open_input(path)->read(std::as_writable_bytes(std::span{buffer}));
  const std::string_view head{buffer.data(), static_cast<std::size_t>(count)};
  if (is_idx(head)) return read_idx(path);

  const std::string name = quote(path.string());
  if (head.empty()) throw Error(fmt::format("{} is empty. Copy or download it again.", name));
  throw Error(fmt::format("{} is not an IDX file. {}", name, advice_for(head)));
}

}  // namespace

TablePtr DataFiles::open(const Path& path, const OpenOptions& /*options*/) {
  check_is_file(path);
  std::error_code failure;
  const Path canonical = std::filesystem::canonical(path, failure);
  TablePtr& table = tables_[failure ? path : canonical];
  if (!table) table = read_table(path);
  return table;
}

}  // namespace baton::detail
