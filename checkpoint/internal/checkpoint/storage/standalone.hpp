#pragma once

#include <baton/state.hpp>

#include <cstdint>
#include <functional>

#include "checkpoint/format/description.hpp"
#include "core/file_system.hpp"

namespace baton::detail {

/// Makes `folder` a checkpoint of `state` that belongs to no run, as if one rank had saved it. It
/// calls HDF5, and holds one `external` at a time. The folder appears whole and durably, or not at
/// all. A kill leaves a hidden folder beside it, which the next call removes.
/// Throws Refusal if the name is taken or an entry is only a part of its array, or another Error.
void write_standalone(const Path& folder, const State& state, std::int64_t iteration);

/// The same for any state.h5. `write` gets the file, and `summary` with an identity of its own.
void commit_standalone(const Path& folder, Summary summary,
                       const std::function<void(File&, const Summary&)>& write);

}  // namespace baton::detail
