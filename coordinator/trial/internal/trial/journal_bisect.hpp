#pragma once

// A journal's iterations, steps and attempts never fall, so a line can be found by binary search.
// These only read, and are safe from any thread while a job appends to the file or truncates it.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "trial/journal_reader.hpp"

namespace baton::detail {

/// A line and its range of bytes in the file.
struct PlacedLine {
  JournalLine line{};
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// Opens it for reading. Null if the trial has none.
std::unique_ptr<File> open_journal(const Path& trial_dir);

/// The first readable line that starts at or after `from`, and before `until`.
std::optional<PlacedLine> first_line_in(File& file, std::int64_t from, std::int64_t until);

/// The last readable line from `from` on of which `holds` is true. It must be true of all before
/// that line, and of none after.
std::optional<PlacedLine> last_line_where(File& file, std::int64_t from,
                                          const std::function<bool(const JournalLine&)>& holds);

/// The line of that iteration, or else the last before it.
std::optional<JournalLine> line_at(File& file, std::int64_t iteration);
/// The step of that line, in a trial's journal.
std::optional<std::int64_t> step_at(const Path& trial_dir, std::int64_t iteration);

}  // namespace baton::detail
