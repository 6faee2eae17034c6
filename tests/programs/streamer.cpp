// Reports each global batch of a dataset on simulated storage, as the text "samples". It runs for 3
// epochs with seed 7. Its arguments are the storage folder, and then key=number:
//
//   size global_size micro_size block_size may_change_order hang_timeout
//   stop_at=N       the last rank gets SIGUSR1 in step N
//   stall_ms=N      the last rank's first read takes this long
//   thread_safe=0   Baton's threads may not read the dataset

#include <baton/baton.hpp>

#include <chrono>
#include <csignal>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <utility>

#include "session/active_session.hpp"
#include "support/stored_rows.hpp"

namespace {

namespace session = baton::session;
using Options = std::map<std::string, std::int64_t>;

bool is_last_rank() { return session::get_world_rank() + 1 == session::get_world_size(); }

void train(Options options) {
  std::int64_t steps = 0;
  baton::State state;
  state.replicated("steps", steps);
  if (const auto checkpoint = session::get_checkpoint()) checkpoint->restore(state);

  for (const baton::Batch& batch : session::get_dataset_shard()->batches(
           {.global_size = options["global_size"],
            .epochs = 3,
            .micro_size = options["micro_size"],
            .block_size = options["block_size"],
            .may_change_order = options["may_change_order"] != 0})) {
    if (batch.step() == options["stop_at"] && is_last_rank()) {
      static_cast<void>(std::raise(SIGUSR1));
    }
    std::string samples;
    for (const std::int64_t row : session::all_gather(batch.column<std::int64_t>("a"))) {
      samples += std::to_string(row) + " ";
    }
    ++steps;
    const baton::Metrics metrics{{"samples", samples}, {"epoch", batch.epoch()}};
    if (baton::detail::is_save_due()) {
      session::report(metrics, state);
    } else {
      session::report(metrics);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  Options options{{"size", 203},
                  {"global_size", 16},
                  {"stop_at", -1},
                  {"thread_safe", 1},
                  {"hang_timeout", 60}};
  for (const std::string word : std::span{argv + 2, argv + argc}) {
    options[word.substr(0, word.find('='))] = std::stoll(word.substr(word.find('=') + 1));
  }
  const auto stall = [time = std::chrono::milliseconds{options["stall_ms"]},
                      is_first = std::make_shared<bool>(true)](std::size_t /*column*/,
                                                               baton::detail::Rows /*rows*/) {
    if (std::exchange(*is_first, false) && is_last_rank()) std::this_thread::sleep_for(time);
  };

  baton::RunConfig config;
  config.storage = argv[1];
  config.seed = 7;
  config.hang_timeout = std::chrono::seconds{options["hang_timeout"]};
  config.datasets["train"] =
      baton::testing::StoredRows::dataset({.size = options["size"],
                                           .before_read = stall,
                                           .is_thread_safe = options["thread_safe"] != 0});
  return baton::fit(config, [&] { train(options); }).exit_code();
}
