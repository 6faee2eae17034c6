#pragma once

#include <string>

#include "export/safetensors.hpp"

namespace baton::inspect {

struct Selection {
  Tensors tensors{};  ///< They point into the checkpoint's index.
  /// A sentence on the entries under the prefix that the format cannot hold. Empty if none.
  std::string left_out{};
};

/// The entries under `prefix`, named without it and with "." for "/". Throws Refusal if there is
/// none to export, or if two would get one name.
Selection select_tensors(const detail::StoredCheckpoint& checkpoint, std::string prefix);

}  // namespace baton::inspect
