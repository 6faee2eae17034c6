#pragma once

#include <cstdint>
#include <functional>

namespace baton::detail {

/// Calls `read(share, shares)` for each share of a job that reads `bytes`, on as many threads as
/// pay for that size and as this rank has processors. Throws what the first share that failed
/// threw.
void read_in_shares(std::int64_t bytes, const std::function<void(int, int)>& read);

}  // namespace baton::detail
