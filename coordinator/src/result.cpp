#include <baton/error.hpp>
#include <baton/result.hpp>

#include <fmt/core.h>

#include <algorithm>

#include "coordinator/src/trial/checkpoint_manager.hpp"
#include "coordinator/src/trial/journal_reader.hpp"
#include "coordinator/src/trial/trial_view.hpp"
#include "core/src/log.hpp"

namespace baton {

Result Result::open(const std::filesystem::path& trial_dir) {
  const detail::TrialView view = detail::view_trial(trial_dir);
  const detail::Attempt& last = view.record.attempts.back();

  Result result{.status = last.status, .trial_dir = view.folder};
  if (last.status == Status::failed || last.status == Status::refused) {
    result.error = last.reason.empty() ? fmt::format("attempt {} died with no word", last.number)
                                       : last.reason;
  }
  detail::CheckpointManager{detail::CheckpointStore{view.folder}, view.record.ranking()}.describe(
      result);

  // Read last, since a live job's journal is never behind what else it has written.
  const auto line = detail::last_journal_line(view.folder).value_or(detail::JournalLine{});
  result.metrics = line.metrics;
  const std::int64_t reported =
      std::max(last.end_iteration > last.start_iteration ? last.end_iteration : 0,
               result.latest_checkpoint ? result.latest_checkpoint->iteration() : 0);
  if (line.iteration < reported) {
    detail::log(
        detail::LogLevel::warning,
        "{} has no readable line for iterations {} to {}, so the result lacks their metrics. "
        "Each line must be one JSON object, as Baton wrote it.",
        (view.folder / detail::kJournalFile).string(), line.iteration + 1, reported);
  }
  return result;
}

}  // namespace baton
