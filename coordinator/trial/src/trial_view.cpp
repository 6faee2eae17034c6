#include "trial/trial_view.hpp"

#include <fmt/core.h>

#include "core/files.hpp"

namespace baton::detail {
namespace {

RunRecord required_record(const Path& folder) {
  if (!path_exists(folder / kRunFile)) {
    throw Refusal(fmt::format(
        "{} is no trial: {}. A trial's folder is <storage>/<experiment>/<trial>.", folder.string(),
        path_exists(folder) ? "it has no run.json" : "there is no such folder"));
  }
  auto record = read_run_record(folder);
  if (!record || record->attempts.empty()) {
    throw Refusal(fmt::format("{} is damaged ({}). The trial's next start rebuilds it.",
                              (folder / kRunFile).string(), run_record_problem(folder)));
  }
  return std::move(*record);
}

}  // namespace

TrialView view_trial(const Path& trial_dir) {
  TrialView view{.record = required_record(trial_dir)};
  view.folder = std::filesystem::absolute(trial_dir);
  if (!view.folder.has_filename()) view.folder = view.folder.parent_path();

  // A job takes the lease before it records its start, and records its end before it releases the
  // lease. So an attempt has died only if it is `running` both before and after no owner is found.
  while (true) {
    const int number = view.record.attempts.back().number;
    view.owner = find_live_owner(view.folder);
    view.record = required_record(view.folder);
    AttemptRecord& last = view.record.attempts.back();
    if (view.owner || last.status != Status::running) return view;
    if (last.number == number) {
      complete_dead_attempt(view.folder, last);
      return view;
    }
  }
}

}  // namespace baton::detail
