#pragma once

#include <baton/state.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/format/description.hpp"
#include "core/element.hpp"

// A State's entries, for the thread that owns it. The program owns the memory that they point at.
namespace baton::detail {

struct StateAccess {
  static const std::multimap<std::string, StateEntry>& entries(const State& state) {
    return state.entries_;
  }
  /// For the array of that name, in all its boxes.
  static void set_variant(State& state, const std::string& name, const std::string& variant) {
    for (auto [entry, end] = state.entries_.equal_range(name); entry != end; ++entry)
      entry->second.binding.variant = variant;
  }
  static void add(State& state, std::string name, StateEntry entry) {
    state.add(std::move(name), std::move(entry));
  }
};

/// As State's functions spell it.
std::string_view to_string(Sharing sharing);

/// The number of elements that a numeric entry holds on this rank now.
std::int64_t count_of(const Binding& binding);

/// A numeric entry's shape now: of the whole array, if it is sharded. Throws Refusal if its memory
/// does not fit what was declared.
Dimensions shape_of(const std::string& name, const StateEntry& entry);

/// How a save can get at a value.
enum class Reach : std::uint8_t {
  whole,     ///< Only all of it at once, through a callback.
  parts,     ///< Any run of its elements can be copied.
  in_place,  ///< It is plain memory.
};

Reach reach_of(const Binding& binding);

/// All that the rank has of an entry. Text has no length yet. Throws as `shape_of` does.
Piece piece_of(const std::string& name, const StateEntry& entry, int rank);

}  // namespace baton::detail
