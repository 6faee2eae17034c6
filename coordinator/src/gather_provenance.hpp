#pragma once

#include "coordinator/settings/settings.hpp"
#include "trial/provenance.hpp"

namespace baton::detail {

/// On rank 0, with the params as the program gave them. It may wait some seconds for git, and never
/// fails for what it cannot find out.
Provenance gather_provenance(const Settings& settings, const Metrics& params, int attempt);

}  // namespace baton::detail
