#include <baton/error.hpp>
#include <baton/result.hpp>

#include <fmt/core.h>

#include "coordinator/src/trial/checkpoint_manager.hpp"
#include "coordinator/src/trial/journal_reader.hpp"
#include "coordinator/src/trial/trial_view.hpp"

namespace baton {

Result Result::open(const std::filesystem::path& trial_dir) {
  const detail::TrialView view = detail::view_trial(trial_dir);
  const detail::Attempt& last = view.record.attempts.back();

  Result result{.status = last.status, .trial_dir = view.folder};
  if (last.status == Status::failed || last.status == Status::refused) {
    result.error = last.reason.empty() ? fmt::format("attempt {} died with no word", last.number)
                                       : last.reason;
  }
  if (const auto line = detail::last_journal_line(view.folder)) result.metrics = line->metrics;
  detail::CheckpointManager{detail::CheckpointStore{view.folder}, view.record.ranking()}.describe(
      result);
  return result;
}

}  // namespace baton
