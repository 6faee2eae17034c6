#pragma once

#include <baton/state.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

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

}  // namespace baton::detail
