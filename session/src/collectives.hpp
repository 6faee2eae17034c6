#pragma once

// The program's collectives. A few values ride on the round itself; more follow it through MPI's
// own algorithms.

#include <baton/session.hpp>

#include "session/channel/channel.hpp"

namespace baton::detail {

void all_reduce(Channel& channel, std::span<std::byte> values, ElementType type, Op op);
void broadcast(Channel& channel, std::span<std::byte> values, int root);
void all_gather(Channel& channel, std::span<const std::byte> values, std::size_t element_size,
                const std::function<std::byte*(std::size_t)>& allocate);

}  // namespace baton::detail
