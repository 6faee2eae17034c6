#pragma once

#include "coordinator/settings/settings.hpp"
#include "trial/provenance.hpp"

namespace baton::detail {

/// On rank 0. It may wait some seconds for git, and never fails for what it cannot find out.
Provenance gather_provenance(const Settings& settings, int attempt);

}  // namespace baton::detail
