#include <baton/result.hpp>

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint_catalog.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "trial/journal_reader.hpp"
#include "trial/trial_view.hpp"

namespace baton {
namespace {

/// Whether lines of the trial's last attempt were moved out of the journal, as only a rewind does.
bool was_rewound(const detail::TrialView& view) {
  const auto prefix = fmt::format("metrics-attempt-{}-from-", view.record.attempts.back().number);
  return std::ranges::any_of(detail::list_if_present(view.folder / "logs"),
                             [&](const std::string& name) { return name.starts_with(prefix); });
}

}  // namespace

Result Result::open(const std::filesystem::path& trial_dir) {
  const detail::TrialView view = detail::view_trial(trial_dir);
  const detail::AttemptRecord& last = view.record.attempts.back();

  Result result{.status = last.status, .trial_dir = view.folder};
  if (last.status == Status::failed || last.status == Status::refused) {
    result.error = last.reason.empty() ? fmt::format("attempt {} died with no word", last.number)
                                       : last.reason;
  }
  detail::CheckpointCatalog{view.folder, view.record.id}.describe(view.record.ranking(), result);

  // Read last, since a live job's journal is never behind what else it has written.
  const auto line = detail::last_journal_line(view.folder).value_or(detail::JournalLine{});
  result.metrics = line.metrics;
  const bool lacks_end =
      last.end_iteration > std::max(last.start_iteration, line.iteration) && !was_rewound(view);
  const std::int64_t reported =
      std::max(lacks_end ? last.end_iteration : 0,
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
