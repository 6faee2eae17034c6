#pragma once

namespace baton::detail {

/// A process's place in its job.
struct Place {
  int rank = 0;
  int world_size = 1;
};

/// What the running session has set, for the layers below it. The default outside a session.
Place current_place();
void set_current_place(Place place);

}  // namespace baton::detail
