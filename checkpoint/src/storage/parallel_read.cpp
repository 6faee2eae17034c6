#include "storage/parallel_read.hpp"

#include <sched.h>

#include <algorithm>
#include <future>
#include <vector>

namespace baton::detail {

void read_in_shares(std::int64_t bytes, const std::function<void(int, int)>& read) {
  constexpr std::int64_t kLeastBytes = std::int64_t{16} << 20;
  constexpr int kMostThreads = 4;  // Ranks that are not bound each see all of the host's.
  cpu_set_t allowed;
  const int processors =
      ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  const auto shares = static_cast<int>(
      std::clamp<std::int64_t>(bytes / kLeastBytes, 1, std::min(processors, kMostThreads)));

  std::vector<std::future<void>> others;  // Each waits for its thread when it is destroyed.
  for (int share = 1; share < shares; ++share) {
    others.push_back(std::async(std::launch::async, read, share, shares));
  }
  read(0, shares);
  for (auto& other : others) other.get();
}

}  // namespace baton::detail
