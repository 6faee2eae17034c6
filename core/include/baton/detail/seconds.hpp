#pragma once

#include <chrono>

namespace baton {

/// Any std::chrono duration converts to this.
using Seconds = std::chrono::duration<double>;

}  // namespace baton
