#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace baton {

/// A PNG file in the run's folder.
struct TrackedImage {
  std::string key{};
  std::filesystem::path file{};
  /// For a table, of which `file` then shows all cells at once: the headings, and each cell's file.
  std::vector<std::string> columns{};
  std::vector<std::vector<std::filesystem::path>> rows{};
};

}  // namespace baton
