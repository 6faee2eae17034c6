#pragma once

#include <baton/trainer.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "meters.hpp"

namespace baton::detail {

/// The progress of the evaluations, or of the predictions.
struct SweepState {
  struct Due {
    std::string dataset{};
    std::int64_t global_size = 0;
  };

  std::vector<Due> due{};  ///< The first is under way.
  bool has_begun = false;
  bool is_in_step = false;
  std::int64_t batches_done = 0;
  Metrics tally{};
  std::map<std::string, std::int64_t> last_step{};  ///< By dataset: when it was last due.
};

/// The loop's whole state, the same on every rank. It is advanced before each event is fired, so a
/// checkpoint taken at an event resumes with the next one.
struct LoopState {
  Position position{};
  bool trains = false;  ///< Whether the Trainer has a train_step.
  bool has_begun = false;
  bool is_in_epoch = false;
  bool is_in_step = false;
  bool epoch_is_over = false;  ///< Its last step is done, and its end has not been fired.
  bool is_stopped = false;
  bool has_ended = false;
  std::int64_t next_epoch = 0;

  SweepState evaluation{};
  SweepState prediction{};

  Metrics logs{};
  Metrics epoch_tally{};
  Windows windows{};
  std::vector<Metrics> history{};
  std::map<std::string, std::vector<double>>
      learning_rates{};  ///< By optimizer, as of the last save.
  /// Those that the program gave before any restore or schedule, to tell when it changes them.
  std::map<std::string, std::vector<double>> given_rates{};
};

/// A LoopState as a checkpoint holds it. docs/reference/format.md has the layout.
struct StoredLoopState {
  std::string json{};
  std::vector<double> windows{};
};

void store(const LoopState& state, StoredLoopState& stored);
/// `state` keeps its windows' groups and length. Throws Refusal if it cannot be read.
void load(const StoredLoopState& stored, LoopState& state);

}  // namespace baton::detail
