#include "trial/journal_bisect.hpp"

#include <string>
#include <utility>

#include "core/files.hpp"
#include "journal_segments.hpp"

namespace baton::detail {
namespace {

/// From `offset` up to and with the next newline, or to the end of the file.
std::string rest_of_line(File& file, std::int64_t offset) {
  std::string text;
  for (std::int64_t size = 512;; size *= 2) {
    const std::string piece = read_text(file, offset + std::ssize(text), size);
    if (const std::size_t newline = piece.find('\n'); newline != std::string::npos) {
      return text + piece.substr(0, newline + 1);
    }
    text += piece;
    if (std::ssize(piece) < size) return text;
  }
}

}  // namespace

std::unique_ptr<File> open_journal(const Path& trial_dir) {
  const Path path = trial_dir / kJournalFile;
  if (file_system().status(path).type != FileType::regular) return nullptr;
  return with_segments(trial_dir, file_system().open(path, OpenMode::read));
}

std::optional<PlacedLine> first_line_in(File& file, std::int64_t from, std::int64_t until) {
  std::int64_t offset = from == 0 ? 0 : from - 1 + std::ssize(rest_of_line(file, from - 1));
  while (offset >= from && offset < until) {
    const std::string text = rest_of_line(file, offset);
    if (text.empty()) break;
    const std::int64_t begin = std::exchange(offset, offset + std::ssize(text));
    if (auto line = parse_journal_line(text)) return PlacedLine{std::move(*line), begin, offset};
  }
  return std::nullopt;
}

std::optional<PlacedLine> last_line_where(File& file, std::int64_t from,
                                          const std::function<bool(const JournalLine&)>& holds) {
  std::optional<PlacedLine> last;
  for (std::int64_t until = file.size(); from < until;) {
    const std::int64_t middle = from + ((until - from) / 2);
    auto found = first_line_in(file, middle, until);
    if (found && holds(found->line)) {
      from = found->end;
      last = std::move(found);
    } else {
      until = middle;
    }
  }
  return last;
}

std::optional<JournalLine> line_at(File& file, std::int64_t iteration) {
  auto found = last_line_where(
      file, 0, [&](const JournalLine& line) { return line.iteration <= iteration; });
  return found ? std::optional{std::move(found->line)} : std::nullopt;
}

std::optional<std::int64_t> step_at(const Path& trial_dir, std::int64_t iteration) {
  const auto file = open_journal(trial_dir);
  return file ? line_at(*file, iteration).value_or(JournalLine{}).step : std::nullopt;
}

}  // namespace baton::detail
