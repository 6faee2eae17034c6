#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

struct Averaged {
  std::int64_t arrays = 0;  ///< Those that are means.
  Path newest{};
  std::vector<std::string> from_newest{};  ///< The integers and booleans in which inputs differ.
};

/// Makes `folder` a checkpoint of the entries under `prefix`, as `write_standalone` does. Floats of
/// 16 bits or more are the mean of `folders`, which must not be empty, summed in double. All else
/// comes from the newest, which is the last of those with the highest iteration.
///
/// Besides the inputs' indexes it holds one window of elements, and one input is open at a time.
/// Throws Refusal if the inputs do not match or are damaged, or differ in what looks quantized.
Averaged write_average(const std::vector<Path>& folders, const std::string& prefix,
                       const Path& folder);

}  // namespace baton::detail
