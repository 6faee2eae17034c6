#include "reading/journal_search.hpp"

#include <algorithm>

#include "trial/journal_bisect.hpp"

namespace baton::inspect {

RecentReports read_recent_reports(const detail::Path& trial_dir) {
  constexpr std::int64_t kLookBack = std::int64_t{1} << 20;
  RecentReports recent;
  const auto file = detail::open_journal(trial_dir);
  if (!file) return recent;
  std::int64_t bytes_seen = 0;
  detail::read_lines_backwards(*file, [&](std::int64_t /*offset*/, std::string_view text) {
    if (const auto line = detail::parse_journal_line(text)) {
      if (!recent.last) recent.last = line;
      for (const auto& [key, value] : line->metrics) {
        recent.values.try_emplace(key, LatestValue{value, line->iteration});
      }
    }
    if (recent.last) bytes_seen += std::ssize(text);
    return bytes_seen < kLookBack;
  });
  return recent;
}

TrainingTime measure_training(const detail::Path& trial_dir, std::int64_t last_iteration) {
  TrainingTime training;
  const auto file = detail::open_journal(trial_dir);
  if (!file) return training;
  auto first = detail::first_line_in(*file, 0, file->size());
  if (first) training.first_report = first->line.time;
  while (first && first->line.iteration <= last_iteration) {
    const auto is_of_attempt = [&](const detail::JournalLine& line) {
      return line.attempt == first->line.attempt && line.iteration <= last_iteration;
    };
    const detail::PlacedLine last =
        detail::last_line_where(*file, first->end, is_of_attempt).value_or(*first);
    training.seconds += std::max(0.0, last.line.time - first->line.time);
    training.steps += last.line.iteration - first->line.iteration;
    training.spans.push_back(
        {first->line.attempt, first->line.time, last.line.time, last.line.iteration});
    first = detail::first_line_in(*file, last.end, file->size());
  }
  return training;
}

}  // namespace baton::inspect
