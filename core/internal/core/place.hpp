#pragma once

namespace baton::detail {

/// A process's rank, and the number of ranks in its job.
struct Place {
  int rank = 0;
  int world_size = 1;
};

/// What the running session has set, for the layers below it. The default outside a session.
/// There is one for the process, which any thread may read.
Place current_place();
void set_current_place(Place place);

}  // namespace baton::detail
