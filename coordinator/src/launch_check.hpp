#pragma once

// A launcher that is not this MPI's starts processes that each take themselves for a whole job. Its
// variables give that away. Any thread may call these, and every rank gets the same answer.

#include <optional>
#include <string>

namespace baton::detail {

/// Throws Refusal, with a command that works, unless the launcher started `world_size` processes.
void check_launch(int world_size);

/// The same message, if it is certain before MPI starts: several processes would then claim one
/// rank, and MPI would abort or hang.
std::optional<std::string> refusal_before_mpi();

}  // namespace baton::detail
