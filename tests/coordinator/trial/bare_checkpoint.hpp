#pragma once

#include <cstdint>

#include "checkpoint/format/description.hpp"
#include "support/scratch.hpp"

namespace baton::testing {

/// Ranking and pruning read only the description, so that is all that it has.
inline void write_bare_checkpoint(const std::filesystem::path& folder, std::int64_t iteration,
                                  double score) {
  const detail::Summary summary{
      .iteration = iteration, .attempt = 1, .metrics = {{"score", score}}};
  spit(folder / detail::kStateFile, detail::encode_head(summary, {.files = {{"state.h5"}}}));
}

}  // namespace baton::testing
