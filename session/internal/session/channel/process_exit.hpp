#pragma once

// MPI_Finalize waits for every rank, so a process that leaves by itself must not simply call it.

#include <functional>

namespace baton::detail {

/// Runs `finalize` when this process exits, unless that would hang the job.
void finalize_at_exit(void (*finalize)());

/// While one is set, an exit calls it with the exit code instead of finalizing. It must not return.
void set_early_exit_handler(std::function<void(int)> handler);

/// All ranks have been told to exit with this code, so one that does so may wait for the others.
void expect_exit_code(int code);

}  // namespace baton::detail
