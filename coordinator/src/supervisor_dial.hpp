#pragma once

#include "coordinator/supervisor_protocol.hpp"

namespace baton::detail {

/// Tries all of the supervisor's addresses at once. Returns a blocking socket, which the caller
/// owns, once the other end has given the right answer. -1 if none does in time.
int dial_supervisor(const Invitation& invitation, const Greeting& greeting);

}  // namespace baton::detail
