#include "reading/checkpoint_choice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <set>
#include <vector>

#include "checkpoint/storage/store.hpp"
#include "core/text.hpp"
#include "reading/journal_search.hpp"
#include "reading/trial_summary.hpp"

namespace baton::inspect {
namespace {

std::string nearest_text(const std::set<std::int64_t>& places, std::int64_t wanted) {
  const auto next = places.lower_bound(wanted);
  std::vector<std::int64_t> nearest;
  if (next != places.begin()) nearest.push_back(*std::prev(next));
  if (next != places.end()) nearest.push_back(*next);
  return nearest.empty() ? "It has none at all."
                         : fmt::format("The nearest is at {}.", fmt::join(nearest, " or "));
}

}  // namespace

CheckpointChoice::CheckpointChoice(const std::string& text) {
  if (const auto named = detail::iteration_named(text)) {
    number_ = *named;
    return;
  }
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number_).ptr != end || number_ < 0) {
    throw Refusal(fmt::format("{} is not a step or an iteration such as 940, or a name such as {}.",
                              detail::quote(text), detail::checkpoint_name(940)));
  }
  may_be_step_ = text == std::to_string(number_);
}

std::int64_t CheckpointChoice::among(const std::map<std::int64_t, Path>& checkpoints,
                                     const Path& trial_dir, std::string_view action) const {
  const StepFinder steps{trial_dir};
  const bool by_step = may_be_step_ && steps.has_steps();
  std::set<std::int64_t> places;
  std::vector<std::string> fitting;
  std::int64_t chosen = 0;
  for (const auto& [iteration, folder] : checkpoints) {
    const auto step = by_step ? steps.step(iteration) : std::nullopt;
    places.insert(step.value_or(iteration));
    if (iteration != number_ && step != number_) continue;
    chosen = iteration;
    fitting.push_back(fmt::format("{} (at {})", detail::checkpoint_name(iteration),
                                  moment_text(iteration, step)));
  }
  if (fitting.size() == 1) return chosen;
  const std::string why = fitting.empty() ? fmt::format("it has no checkpoint at {} {}. {}",
                                                        by_step ? "step" : "iteration", number_,
                                                        nearest_text(places, number_))
                                          : fmt::format("{} could mean {}. Give the name of one.",
                                                        number_, fmt::join(fitting, " or "));
  throw Refusal(fmt::format("cannot {} {}: {}", action, trial_dir.string(), why));
}

}  // namespace baton::inspect
