#include <fmt/core.h>
#include <fnmatch.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <clocale>
#include <string>

#include "core/address.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "data_files.hpp"

namespace baton::detail {
namespace {

constexpr std::size_t kMostFiles = 100'000;

bool has_wildcards(const Path& path) {
  return path.native().find_first_of("*?[") != std::string::npos;
}

FileType type_of(const Path& path) { return file_system().status(path).type; }

bool name_exists(const Path& path) {
  const FileStatus status = file_system().status(path);
  return status.type != FileType::missing || status.is_symlink;
}

bool matches(const Path& pattern, const std::string& name) {
  // In the program's locale, a range such as [a-z] could differ from host to host.
  static auto* const plain = ::newlocale(LC_ALL_MASK, "C", nullptr);
  auto* const previous = ::uselocale(plain);
  const int outcome = ::fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD | FNM_NOESCAPE);
  ::uselocale(previous);
  return outcome == 0;
}

/// For a message about a path that leads nowhere.
std::string in_working_folder(const Path& path) {
  std::error_code ignored;
  return path.is_relative() ? " in " + quote(std::filesystem::current_path(ignored).string()) : "";
}

void check_count(std::size_t count, const Path& pattern) {
  if (count > kMostFiles) {
    throw Error(fmt::format("with {} there are over {} files, which is the limit. Merge some.",
                            quote(pattern.string()), kMostFiles));
  }
}

void add_matches(const Path& folder, const Path& part, std::vector<Path>& found) {
  const Path listed = folder.empty() ? "." : folder;
  if (part != "/" && type_of(listed) != FileType::directory) return;
  if (name_exists(folder / part)) {
    found.push_back(folder / part);
  } else if (has_wildcards(part)) {
    for (const std::string& name : file_system().list(listed)) {
      if (matches(part, name)) found.push_back(folder / name);
    }
  }
}

std::vector<Path> expand(const Path& pattern) {
  std::vector<Path> found{Path{}};
  for (const Path& part : pattern) {
    if (part == "**") {
      throw Error(
          fmt::format(R"(the pattern {} has "**". Write one "*" for each level of folders.)",
                      quote(pattern.string())));
    }
    std::vector<Path> deeper;
    for (const Path& folder : found) {
      add_matches(folder, part, deeper);
      check_count(deeper.size(), pattern);
    }
    found = std::move(deeper);
  }
  std::erase_if(found, [](const Path& path) { return type_of(path) == FileType::directory; });
  if (found.empty()) {
    throw Error(
        fmt::format("no file matches {}{}. Check the path, which every rank must be able to read.",
                    quote(pattern.string()), in_working_folder(pattern)));
  }
  std::ranges::sort(found, {}, &Path::native);
  return found;
}

/// What Hugging Face's `save_to_disk` has put in a folder. Other files there may be caches.
std::vector<Path> saved_files(const Path& folder) {
  constexpr std::int64_t kLargestList = std::int64_t{64} << 20;
  const bool has_splits = !name_exists(folder / "state.json");
  const Path list = folder / (has_splits ? "dataset_dict.json" : "state.json");
  try {
    const Json json = parse_json(read_file(list, kLargestList));
    if (has_splits) {
      throw Refusal(fmt::format("{} holds the splits {}. Name the folder of one.",
                                quote(folder.string()), quote_list(json.at("splits"))));
    }
    std::vector<Path> files;
    for (const Json& file : json.at("_data_files"))
      files.push_back(folder / file.at("filename").get<std::string>());
    if (files.empty()) throw Error("it lists no file");
    return files;
  } catch (const Refusal&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(
        fmt::format("{} is not as save_to_disk writes it ({}). Name the data files by a pattern.",
                    quote(list.string()), error.what()));
  }
}

bool is_saved_dataset(const Path& path) {
  return type_of(path) == FileType::directory &&
         (name_exists(path / "state.json") || name_exists(path / "dataset_dict.json"));
}

void check_is_file(const Path& path) {
  const std::string name = quote(path.string());
  const FileStatus status = file_system().status(path);
  if (status.type == FileType::missing) {
    throw Error(fmt::format(
        "{} does not exist{}{}. Check the path, which every rank must be able to read.", name,
        in_working_folder(path), status.is_symlink ? " (it is a broken link)" : ""));
  }
  if (status.type == FileType::directory) {
    throw Error(
        fmt::format("{} is a folder. Name a data file in it, or several by a pattern like {}.",
                    name, quote((path / "part-*").string())));
  }
  if (status.type != FileType::regular) {
    throw Error(fmt::format("{} is not a regular file. Save the data to one.", name));
  }
}

}  // namespace

std::vector<Path> find_files(const std::vector<Path>& patterns,
                             const std::function<void(std::vector<Path>&)>& sort) {
  if (patterns.empty()) throw Error("its list of files is empty. Name at least one.");
  std::vector<Path> files;
  for (const Path& pattern : patterns) {
    refuse_address(pattern, "a dataset");
    if (has_wildcards(pattern) && !name_exists(pattern)) {
      std::vector<Path> matches = expand(pattern);
      if (sort) sort(matches);
      std::ranges::move(matches, std::back_inserter(files));
    } else if (is_saved_dataset(pattern)) {
      std::ranges::move(saved_files(pattern), std::back_inserter(files));
    } else {
      files.push_back(pattern);
    }
    check_count(files.size(), pattern);
  }
  for (const Path& file : files) check_is_file(file);
  return files;
}

}  // namespace baton::detail
