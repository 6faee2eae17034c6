#pragma once

#include "faults/simulated_run.hpp"

namespace baton::testing {

/// Checks the disk as it is, and then that a run with no faults repairs it, resumes it and saves.
Complaints check_recovery(const Moment& moment, Format format);

}  // namespace baton::testing
