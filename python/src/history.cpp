// What baton/_history.py reads of a trial, in a folder or in a bucket.

#include <algorithm>

#include "bindings.hpp"
#include "core/files.hpp"
#include "trial/journal_bisect.hpp"
#include "trial/journal_cache.hpp"
#include "trial/run_record.hpp"
#include "trial/scores.hpp"

namespace baton::python {
namespace {

using detail::JournalLine;
using detail::Path;

/// Its step, iteration, attempt, time and metrics.
using Report = std::tuple<std::int64_t, std::int64_t, int, double, Dict>;

/// In one read, since a resume may cut the file and go on. A last line with no newline is left out.
std::string whole_lines(const Path& trial) {
  const Path path = trial / detail::kJournalFile;
  detail::file_system().refresh(path);
  const auto file = detail::open_journal(trial);
  std::string text = file ? detail::read_past_zeros(path, *file, 0, file->size()) : "";
  text.resize(text.rfind('\n') + 1);  // npos + 1 is 0.
  return text;
}

/// The reports with the scores that were added to them, and the number of damaged lines.
std::pair<std::vector<Report>, std::int64_t> read_reports(const Path& trial) {
  const auto scores = without_gil([&] { return detail::read_scores(trial); });
  const std::string text = without_gil([&] { return whole_lines(trial); });
  std::vector<Report> reports;
  std::int64_t damaged = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t size = rest.find('\n') + 1;
    auto line = detail::parse_journal_line(rest.substr(0, size));
    rest.remove_prefix(size);
    if (!line) {
      ++damaged;
      continue;
    }
    const auto score =
        std::ranges::lower_bound(scores, line->iteration, {}, &JournalLine::iteration);
    if (score != scores.end() && score->iteration == line->iteration &&
        score->attempt == line->attempt) {
      for (const auto& [key, value] : score->metrics) line->metrics.set(key, value);
    }
    reports.emplace_back(line->step.value_or(line->iteration), line->iteration, line->attempt,
                         line->time, to_dict(line->metrics));
  }
  return {std::move(reports), damaged};
}

/// Nothing if run.json is missing or damaged.
std::optional<Dict> read_params(const Path& trial) {
  const auto record = without_gil([&] { return detail::read_run_record(trial); });
  return record ? std::optional{to_dict(record->params)} : std::nullopt;
}

std::vector<Path> list_folder(const Path& folder) {
  const std::vector<std::string> names = detail::file_system().list(folder);
  return {names.begin(), names.end()};
}

}  // namespace

void bind_history(nb::module_& module) {
  module.def("read_reports", &read_reports, "trial"_a);
  module.def("read_params", &read_params, "trial"_a);
  module.def("list_folder", &list_folder, "folder"_a, WithoutGil{});
}

}  // namespace baton::python
