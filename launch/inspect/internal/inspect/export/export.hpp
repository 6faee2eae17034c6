#pragma once

#include <string>

namespace baton::inspect {

struct ExportOptions {
  std::string path{};
  std::string output{};
  std::string prefix = "model";
  bool best = false;
};

/// `baton export`: writes a checkpoint's arrays as a safetensors file, on the caller's thread. Safe
/// while a job runs. Returns the exit code. Throws Refusal for what it will not read or replace,
/// and Error if reading or writing fails. The output is replaced whole, or not at all.
int export_tensors(const ExportOptions& options);

}  // namespace baton::inspect

namespace baton::launch {
using inspect::ExportOptions;
}  // namespace baton::launch
