#pragma once

#include <vector>

#include "report/history.hpp"

namespace baton::inspect {

/// Gives each branch its `fork`, and appends the ancestors that are not among `histories`. A parent
/// is left out if it cannot be read, or a rewind has taken back the report that the branch left it
/// at.
void link_branches(std::vector<History>& histories);

}  // namespace baton::inspect
