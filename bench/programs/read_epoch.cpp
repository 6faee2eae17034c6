// Reads shuffled batches of the columns "x" (float32) and "y" (int64) from a file. Rank 0 prints
// the seconds that they took, and the sum of the labels that all ranks saw.
//
//   bench_read_epoch FILE GLOBAL_SIZE EPOCHS

#include <baton/baton.hpp>

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <numeric>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  namespace session = baton::session;
  using Clock = std::chrono::steady_clock;
  const std::vector<std::string> words(argv, argv + argc);

  baton::RunConfig config;
  config.datasets["train"] = baton::Dataset::open(words.at(1));
  const baton::BatchOptions options{.global_size = std::stoll(words.at(2)),
                                    .epochs = std::stoll(words.at(3))};
  const auto train = [&] {
    session::barrier();
    const Clock::time_point start = Clock::now();
    std::array<std::int64_t, 1> sum{};
    for (const baton::Batch& batch : session::get_dataset_shard("train")->batches(options)) {
      static_cast<void>(batch.column<float>("x"));
      const auto labels = batch.column<std::int64_t>("y");
      sum[0] = std::accumulate(labels.begin(), labels.end(), sum[0]);
    }
    session::all_reduce(sum, baton::Op::sum);
    if (session::get_world_rank() == 0) {
      fmt::print("{} {}\n", baton::Seconds{Clock::now() - start}.count(), sum[0]);
    }
  };
  return baton::fit(config, train).exit_code();
}
