// Announces the seconds of a float sum in place, through Baton and through bare MPI, for each size.
//
//   bench_timed_all_reduce ROUNDS BYTES...

#include <baton/baton.hpp>
#include <baton/mpi.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "events.hpp"
#include "timing.hpp"

namespace baton::bench {
namespace {

/// The mean over calls that together take about a millisecond, or over one if that is longer.
template <typename Call>
double time_calls(std::size_t bytes, Call call) {
  const auto calls = std::clamp<std::size_t>((std::size_t{2} << 20) / bytes, 1, 500);
  session::barrier();
  const Stopwatch watch;
  for (std::size_t i = 0; i < calls; ++i) call();
  return watch.seconds() / static_cast<double>(calls);
}

void compare(std::size_t bytes, int rounds) {
  std::vector<float> values(bytes / sizeof(float));  // Zeros, whose sums never overflow.
  MPI_Comm communicator = session::get_communicator();
  const auto through_baton = [&] { session::all_reduce(values, Op::sum); };
  const auto through_mpi = [&] {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                  communicator);
  };
  time_calls(bytes, through_baton);
  time_calls(bytes, through_mpi);

  Samples baton;
  Samples mpi;
  for (int round = 0; round < rounds; ++round) {
    const bool baton_is_first = round % 2 == 0;
    if (baton_is_first) baton.push_back(time_calls(bytes, through_baton));
    mpi.push_back(time_calls(bytes, through_mpi));
    if (!baton_is_first) baton.push_back(time_calls(bytes, through_baton));
  }
  if (session::get_world_rank() > 0) return;
  for (const double seconds : baton) announce(fmt::format("baton/{}", bytes), seconds);
  for (const double seconds : mpi) announce(fmt::format("mpi/{}", bytes), seconds);
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) {
  const std::vector<std::string> words{argv, argv + argc};
  const auto train = [&] {
    for (std::size_t i = 2; i < words.size(); ++i) {
      const std::size_t bytes = std::stoul(words[i]);
      // A call of the largest sizes takes a good part of a second.
      const int rounds = std::stoi(words[1]) / (bytes > (std::size_t{32} << 20) ? 5 : 1);
      baton::bench::compare(bytes, rounds);
    }
  };
  return baton::fit({}, train).exit_code();
}
