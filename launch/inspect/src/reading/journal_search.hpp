#pragma once

// Questions about a journal that are answered without reading all of it. All are safe while a job
// appends to it or cuts it.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trial/journal_reader.hpp"

namespace baton::inspect {

struct LatestValue {
  Metrics::Value value{};
  std::int64_t iteration = 0;
  std::optional<std::int64_t> step{};
};

/// Finds the steps of a trial's checkpoints, which are those of their reports.
class StepFinder {
 public:
  explicit StepFinder(const detail::Path& trial_dir);

  /// Whether `TrialSummary::has_steps` would hold.
  [[nodiscard]] bool has_steps() const;
  /// Nothing if the journal has no such line, or none by `attempt`, unless that is 0.
  [[nodiscard]] std::optional<detail::JournalLine> line(std::int64_t iteration,
                                                        int attempt = 0) const;
  [[nodiscard]] std::optional<std::int64_t> step(std::int64_t iteration, int attempt = 0) const;
  /// The same, or "-".
  [[nodiscard]] std::string text(std::int64_t iteration, int attempt) const;

 private:
  std::unique_ptr<detail::File> journal_;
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
  std::optional<std::int64_t> last_step{};
};

/// The time from each attempt's first report to its last, and how far it came in that time.
struct TrainingTime {
  double seconds = 0;
  std::int64_t iterations = 0;
  std::int64_t steps = 0;
  std::optional<double> first_report{};
  std::vector<AttemptSpan> spans{};
};

/// Counts the reports up to `last_iteration`.
TrainingTime measure_training(const detail::Path& trial_dir, std::int64_t last_iteration);

}  // namespace baton::inspect
