#pragma once

#include <baton/result.hpp>
#include <baton/run_config.hpp>

#include <functional>

namespace baton {

/// Runs `train` on every rank inside a session, resuming the trial if it has a checkpoint, and
/// returns once every checkpoint is durable. Collective over MPI_COMM_WORLD.
///
/// Errors, its own and those that leave `train`, are printed once and returned in the Result. If
/// the ranks cannot agree on the outcome, as when one hangs, the job aborts with exit code 1.
///
/// It starts MPI if the program has not, and then finalizes it at exit. It handles SIGUSR1, SIGTERM
/// and SIGINT until it returns. It may be called again, but not from inside `train`.
Result fit(const RunConfig& config, const std::function<void()>& train);

}  // namespace baton
