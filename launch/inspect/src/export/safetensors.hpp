#pragma once

// A safetensors file is the size of a header in 8 bytes, that header in JSON, and the tensors'
// bytes end to end.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/storage/stored_checkpoint.hpp"

namespace baton::inspect {

struct Tensor {
  std::span<const detail::Piece> pieces{};
  bool is_complex = false;  ///< It is stored as pairs of float32, along a last dimension.
};

/// By their names in the file.
using Tensors = std::map<std::string, Tensor>;

/// The key of the header that is no tensor.
inline constexpr std::string_view kSafetensorsMetadata = "__metadata__";

/// Nothing if the format has no such type.
std::optional<std::string_view> safetensors_type(ElementType type);

/// Whether `write_safetensors` wrote it.
bool is_own_export(detail::File& file);

/// Checks each block that it reads, and holds two at a time. Returns the file's size. Throws Damage
/// for the checkpoint, or another Error.
std::int64_t write_safetensors(const detail::StoredCheckpoint& checkpoint, const Tensors& tensors,
                               detail::File& file);

struct Selection {
  Tensors tensors{};  ///< They point into the checkpoint's index.
  /// A sentence on the entries under the prefix that the format cannot hold. Empty if none.
  std::string left_out{};
};

/// The entries under `prefix`, named without it and with "." for "/". A tied weight comes under
/// each of its names, and torch's AveragedModel as the model in it. Throws Refusal if there is none
/// to export, if two would get one name, or if ranks differ in one and `rank` is -1.
Selection select_tensors(const detail::StoredCheckpoint& checkpoint, std::string prefix, int rank);

}  // namespace baton::inspect
