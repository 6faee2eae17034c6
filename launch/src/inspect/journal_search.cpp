#include "launch/src/inspect/journal_search.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/src/files.hpp"

namespace baton::launch {
namespace {

using detail::File;
using detail::JournalLine;

struct PlacedLine {
  JournalLine line{};
  std::int64_t end = 0;
};

std::unique_ptr<File> open_journal(const detail::Path& trial_dir) {
  const detail::Path path = trial_dir / detail::kJournalFile;
  if (detail::file_system().status(path).type != detail::FileType::regular) return nullptr;
  return detail::file_system().open(path, detail::OpenMode::read);
}

/// From `offset` up to and with the next newline, or to the end of the file.
std::string rest_of_line(File& file, std::int64_t offset) {
  std::string text;
  for (std::int64_t size = 512;; size *= 2) {
    const std::string piece = detail::read_text(file, offset + std::ssize(text), size);
    if (const std::size_t newline = piece.find('\n'); newline != std::string::npos) {
      return text + piece.substr(0, newline + 1);
    }
    text += piece;
    if (std::ssize(piece) < size) return text;
  }
}

/// The first readable line that starts at or after `from`, and before `until`.
std::optional<PlacedLine> first_line_in(File& file, std::int64_t from, std::int64_t until) {
  std::int64_t offset = from == 0 ? 0 : from - 1 + std::ssize(rest_of_line(file, from - 1));
  while (offset >= from && offset < until) {
    const std::string text = rest_of_line(file, offset);
    if (text.empty()) break;
    offset += std::ssize(text);
    if (auto line = detail::parse_journal_line(text)) return PlacedLine{std::move(*line), offset};
  }
  return std::nullopt;
}

/// The last line that `first`'s attempt wrote, up to `last_iteration`.
PlacedLine last_of_attempt(File& file, const PlacedLine& first, std::int64_t last_iteration) {
  PlacedLine last = first;
  for (std::int64_t until = file.size(); last.end < until;) {
    const std::int64_t middle = last.end + ((until - last.end) / 2);
    auto found = first_line_in(file, middle, until);
    if (found && found->line.attempt == first.line.attempt &&
        found->line.iteration <= last_iteration) {
      last = std::move(*found);
    } else {
      until = middle;
    }
  }
  return last;
}

}  // namespace

RecentReports read_recent_reports(const detail::Path& trial_dir) {
  constexpr std::int64_t kLookBack = std::int64_t{1} << 20;
  RecentReports recent;
  const auto file = open_journal(trial_dir);
  if (!file) return recent;
  std::int64_t bytes_seen = 0;
  detail::read_lines_backwards(*file, [&](std::int64_t /*offset*/, std::string_view text) {
    if (const auto line = detail::parse_journal_line(text)) {
      if (!recent.last) recent.last = line;
      for (const auto& [key, value] : line->metrics) {
        recent.readings.try_emplace(key, Reading{value, line->iteration});
      }
    }
    if (recent.last) bytes_seen += std::ssize(text);
    return bytes_seen < kLookBack;
  });
  return recent;
}

Training measure_training(const detail::Path& trial_dir, std::int64_t last_iteration) {
  Training training;
  const auto file = open_journal(trial_dir);
  if (!file) return training;
  auto first = first_line_in(*file, 0, file->size());
  if (first) training.first_report = first->line.time;
  while (first && first->line.iteration <= last_iteration) {
    const PlacedLine last = last_of_attempt(*file, *first, last_iteration);
    training.seconds += std::max(0.0, last.line.time - first->line.time);
    training.steps += last.line.iteration - first->line.iteration;
    first = first_line_in(*file, last.end, file->size());
  }
  return training;
}

}  // namespace baton::launch
