#pragma once

// What all ranks must declare alike: the entries of a State that are replicated or sharded.

#include <baton/state.hpp>

#include <cstdint>
#include <string>
#include <vector>

// For the thread that owns the State. They throw as `shape_of` does, and change nothing.
namespace baton::detail {

/// A line for each such entry, with what the ranks must agree on.
std::vector<std::string> shared_declarations(const State& state);

/// A checksum of the same facts, which is quick enough for every save.
std::uint64_t digest_of_shared_declarations(const State& state);

}  // namespace baton::detail
