#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace baton::detail {

/// A value as a variable would spell it. A list has commas between its items.
struct FileSetting {
  std::string key{};  ///< With dots between the names of its tables.
  std::string text{};
  std::string origin{};  ///< "baton.toml, line 3"
};

/// Throws Refusal, naming the line, if the file cannot be read, is not TOML, or is over 64 KiB.
std::vector<FileSetting> read_toml_file(const std::filesystem::path& path);

}  // namespace baton::detail
