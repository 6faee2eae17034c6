#pragma once

#include <baton/state.hpp>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/element.hpp"

// A State's entries, for the thread that owns it. The program owns the memory that they point at.
namespace baton::detail {

struct StateAccess {
  static const std::map<std::string, StateEntry>& entries(const State& state) {
    return state.entries_;
  }
  static void add(State& state, std::string name, StateEntry entry) {
    state.add(std::move(name), std::move(entry));
  }
};

/// As State's functions spell it.
std::string_view to_string(Sharing sharing);

/// The number of elements that a numeric entry holds on this rank now.
std::int64_t count_of(const Binding& binding);

/// A numeric entry's shape now: of the whole array, for a slice. Throws Refusal if its memory does
/// not fit what was declared.
Dimensions shape_of(const std::string& name, const StateEntry& entry);

// What all ranks must declare alike: the entries of a State that are replicated or sharded.
// For the thread that owns the State. They change nothing.

/// A line for each such entry, with what the ranks must agree on. Throws as `shape_of` does.
std::vector<std::string> shared_declarations(const State& state);

using EntryVisitor = std::function<void(const std::string&, const StateEntry&)>;

/// A checksum of the same facts, which is quick enough for every save. It `also` visits each such
/// entry, since a second walk over many would add to the stall.
std::uint64_t digest_of_shared_declarations(const State& state, const EntryVisitor& also = {});

}  // namespace baton::detail
