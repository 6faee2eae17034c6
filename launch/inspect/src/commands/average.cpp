#include "checkpoint/average.hpp"

#include <fmt/core.h>

#include "core/text.hpp"
#include "inspect/commands.hpp"
#include "reading/target.hpp"
#include "table.hpp"

namespace baton::inspect {

int average(const AverageOptions& options) {
  std::vector<Path> inputs;
  for (const std::string& path : options.paths) {
    const Target target = find_target(path);
    if (target.kind != Target::Kind::checkpoint) {
      const bool is_trial = target.kind == Target::Kind::trial;
      throw Refusal(fmt::format("{} is {}. Name checkpoints, as in {}/checkpoints/checkpoint_*.",
                                path, is_trial ? "a trial" : "an experiment",
                                (is_trial ? target.folder : target.trials.front()).string()));
    }
    inputs.push_back(target.folder);
  }
  const detail::Averaged averaged = detail::write_average(inputs, options.prefix, options.target);
  print_line(fmt::format("{}: {}, the mean of {}", options.target,
                         count_text(averaged.arrays, "array"),
                         count_text(std::ssize(inputs), "checkpoint")));
  if (!averaged.from_newest.empty()) {
    print_line(fmt::format("not averaged, but taken from {}: {}", averaged.newest.string(),
                           detail::quote_list(averaged.from_newest)));
  }
  return 0;
}

}  // namespace baton::inspect
