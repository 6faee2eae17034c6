#pragma once

#include <baton/result.hpp>

#include <functional>

#include "session/channel/channel.hpp"

namespace baton::detail {

/// Collective. Every rank gets what `make` returns on rank 0, whether it sees the storage or not.
Result share_result(Channel& channel, const std::function<Result()>& make);

}  // namespace baton::detail
