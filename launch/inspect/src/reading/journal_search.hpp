#pragma once

// Questions about a journal that are answered without reading all of it. All are safe while a job
// appends to it or cuts it.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trial/journal_reader.hpp"

namespace baton::inspect {

struct LatestValue {
  Metrics::Value value{};
  std::int64_t iteration = 0;
};

struct RecentReports {
  std::optional<detail::JournalLine> last{};
  /// Each key's newest value in the journal's last MiB.
  std::map<std::string, LatestValue> values{};
};

RecentReports read_recent_reports(const detail::Path& trial_dir);

/// An attempt's first and last report, of those that no resume has rolled back.
struct AttemptSpan {
  int attempt = 0;
  double first_time = 0;
  double last_time = 0;
  std::int64_t last_iteration = 0;
};

/// The time from each attempt's first report to its last, and the steps taken in that time.
struct TrainingTime {
  double seconds = 0;
  std::int64_t steps = 0;
  std::optional<double> first_report{};
  std::vector<AttemptSpan> spans{};
};

/// Counts the reports up to `last_iteration`.
TrainingTime measure_training(const detail::Path& trial_dir, std::int64_t last_iteration);

}  // namespace baton::inspect
