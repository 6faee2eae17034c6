#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/element.hpp"
#include "core/file_system.hpp"

// What the token files of Megatron and llm.c say about themselves. Each call throws Error, naming
// the file, if that disagrees with the file's length.
namespace baton::detail {

struct TokenLayout {
  ElementType type;
  std::int64_t header_bytes;
  std::string_view source;  ///< Who says so, as in "its Megatron index".
};

/// Replaces each Megatron index by its .bin file, or drops it if that is listed too.
std::vector<Path> without_megatron_indexes(const std::vector<Path>& paths);

/// Of a .bin file of `size` bytes. Nothing unless a Megatron index lies beside it.
std::optional<TokenLayout> megatron_layout(const Path& path, std::int64_t size);

/// Nothing unless `head` starts with a header of llm.c. Its forks write wider tokens under the
/// same header, so `wanted` counts if only it explains the length.
std::optional<TokenLayout> llmc_layout(const Path& path, std::string_view head, std::int64_t size,
                                       std::optional<ElementType> wanted);

}  // namespace baton::detail
