#pragma once

#include <mpi.h>

namespace baton::session {

/// A communicator for the program's own MPI calls, with the session's ranks. It carries none of
/// Baton's messages, and lasts until `train` ends. Outside a session: MPI_COMM_SELF, with a
/// warning.
MPI_Comm get_communicator();

}  // namespace baton::session
