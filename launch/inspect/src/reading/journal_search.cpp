#include "reading/journal_search.hpp"

#include <algorithm>
#include <limits>

#include "trial/journal_bisect.hpp"

namespace baton::inspect {

StepFinder::StepFinder(const detail::Path& trial_dir) : journal_(detail::open_journal(trial_dir)) {}

bool StepFinder::has_steps() const {
  const auto last = journal_ ? detail::line_at(*journal_, std::numeric_limits<std::int64_t>::max())
                             : std::nullopt;
  return last && last->step > 0;
}

std::optional<detail::JournalLine> StepFinder::line(std::int64_t iteration, int attempt) const {
  auto found = journal_ ? detail::line_at(*journal_, iteration) : std::nullopt;
  if (!found || found->iteration != iteration || (attempt != 0 && found->attempt != attempt))
    return std::nullopt;
  return found;
}

std::optional<std::int64_t> StepFinder::step(std::int64_t iteration, int attempt) const {
  const auto found = line(iteration, attempt);
  return found ? found->step : std::nullopt;
}

std::string StepFinder::text(std::int64_t iteration, int attempt) const {
  const auto found = step(iteration, attempt);
  return found ? std::to_string(*found) : "-";
}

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
        recent.values.try_emplace(key, LatestValue{value, line->iteration, line->step});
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
    training.iterations += last.line.iteration - first->line.iteration;
    training.steps += last.line.step.value_or(0) - first->line.step.value_or(0);
    training.spans.push_back({first->line.attempt, first->line.time, last.line.time,
                              last.line.iteration, last.line.step});
    first = detail::first_line_in(*file, last.end, file->size());
  }
  return training;
}

}  // namespace baton::inspect
