#pragma once

#include <string>

namespace baton::launch {

struct ExportOptions {
  std::string path{};
  std::string output{};
  std::string prefix = "model";
  bool best = false;
};

/// `baton export`. Returns the exit code, and throws Refusal for what it will not read or replace.
int export_tensors(const ExportOptions& options);

}  // namespace baton::launch
