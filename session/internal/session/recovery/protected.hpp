#pragma once

// `session::protect` as the Trainer and the bindings use it. These belong to the thread that runs
// `train`, and do nothing outside a session.

#include <baton/copy_fence.hpp>
#include <baton/state.hpp>

#include <functional>
#include <vector>

namespace baton::detail {

/// What is protected.
struct Protected {
  /// The state as it is now. What it returned must last until it has returned twice more.
  std::function<std::vector<const State*>()> for_point{};
  /// The same, for the save at a stop. An adapter has none. It saves by itself, and marks with
  /// `mark_point` and not by reporting. Since nobody has asked for its points, trouble with them
  /// only warns, and a failure that all ranks agree on discards them.
  std::function<const State&()> for_stop{};
  CopyFence* fence = nullptr;
};

/// Collective. It takes the place of what was protected before.
void protect(Protected what);
/// Collective, for an adapter: declares the state consistent. A round must have been held since the
/// last call.
void mark_point();
/// Whether `mark_point` has left the state open to a rescue. The same on all ranks.
bool is_marking();
/// For a `train` that fails in a language whose exceptions do not unwind the fence.
void rescue_protected();
/// Whether the attempt has started from a recovery point.
bool starts_from_point();

}  // namespace baton::detail
