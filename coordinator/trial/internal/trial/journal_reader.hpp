#pragma once

// Reads metrics.jsonl, from any thread. A bad line is no error; a failed read throws IoError.

#include <baton/detail/tracked_image.hpp>
#include <baton/metrics.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.hpp"

namespace baton::detail {

inline constexpr std::string_view kJournalFile = "metrics.jsonl";

struct JournalLine {
  std::int64_t iteration = 0;
  double time = 0;
  int attempt = 0;
  Metrics metrics{};
  std::vector<TrackedImage> images{};  ///< Their paths are relative to the trial's folder.
  /// The training steps that had been taken. Nothing where the report's axis is its iteration.
  std::optional<std::int64_t> step{};
};

/// Nothing if the text is torn or is not a journal line.
std::optional<JournalLine> parse_journal_line(std::string_view text);
/// Why it is not a journal line. Empty if it is one.
std::string journal_line_problem(std::string_view text);

/// Calls `visit(offset, text)` for each line from the last to the first, until it returns false.
/// The text ends with its newline, if it has one. Only as much of the file is read as is visited.
void read_lines_backwards(File& file,
                          const std::function<bool(std::int64_t, std::string_view)>& visit);
/// The same for the lines before `end`.
void read_lines_backwards(File& file, std::int64_t end,
                          const std::function<bool(std::int64_t, std::string_view)>& visit);

/// The last whole line of a trial's journal. Safe while a job is writing it.
std::optional<JournalLine> last_journal_line(const Path& trial_dir);

}  // namespace baton::detail
