#pragma once

#include <baton/tracker.hpp>

#include <cstdint>
#include <string>

#include "mlflow/client.hpp"

namespace baton::detail::mlflow {

/// MLflow's form of a time in seconds since 1970.
std::int64_t milliseconds_of(double seconds);

/// A run's "metrics", "params" or "tags". The server leaves out a list that is empty.
const Json& entries_of(const Json& run, const char* kind);

/// MLflow's id for the run. Throws Refusal if the server lacks it.
std::string find_run(Client& client, const TrackedRun& run);

/// MLflow's id for the run. It and its experiment are created if the server lacks them, and a run
/// that was deleted counts as lacking. Throws Refusal if the experiment was deleted.
std::string find_or_create_run(Client& client, const TrackedRun& run, const std::string& name);

}  // namespace baton::detail::mlflow
