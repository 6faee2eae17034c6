#pragma once

#include <string>
#include <vector>

#include "report/history.hpp"

namespace baton::inspect {

/// The latest image of each key, embedded, with the trials' side by side. One that is missing, too
/// large, no PNG or outside its trial's folder gets a line that says so. Empty if there are none.
std::string gallery_html(const std::vector<History>& histories);

}  // namespace baton::inspect
